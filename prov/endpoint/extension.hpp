#pragma once

#include <sharp/ext.h>

namespace sharp::prov {

sharp_ops_ep* extension_ops();

}  // namespace sharp::prov
