#include "aggregation/framing.hpp"

#include <algorithm>

#include "base/status.hpp"

namespace sharp::aggregation {

std::array<MutableBytes, 2> FrameDecoder::space() {
  return {missing_, MutableBytes(head_).subspan(head_size_)};
}

void FrameDecoder::advance(std::size_t count) {
  if (!missing_.empty()) {
    const std::size_t taken = std::min(count, missing_.size());
    missing_ = missing_.subspan(taken);
    count -= taken;
    if (missing_.empty()) receiver_->arrived(frame_);
  }
  if (count == 0 || is_stopped_) return;
  head_size_ += count;
  // At once, since a server of another protocol may say less than a head and then wait.
  if (load<Kind>(head_.data()) > Kind::lane) refuse_head();
  if (head_size_ == head_.size()) start_frame();
}

void FrameDecoder::feed(Bytes bytes) {
  while (!bytes.empty() && !is_stopped_) {
    std::size_t count = 0;
    for (const MutableBytes part : space()) {
      const Bytes piece = bytes.first(std::min(part.size(), bytes.size()));
      copy_bytes(part.data(), piece);
      bytes = bytes.subspan(piece.size());
      count += piece.size();
    }
    advance(count);
  }
}

void FrameDecoder::refuse_head() const {
  if (is_first_) {
    const std::string text = printable(Bytes(head_).first(head_size_));
    throw Error(Status::invalid, "does not speak the protocol of sharp-aggregator: it sent \"{}\"",
                text.substr(0, std::max<std::size_t>(text.find_last_not_of('?') + 1, 1)));
  }
  throw Error(Status::invalid, "sent a frame of the unknown kind {}", static_cast<int>(head_[0]));
}

void FrameDecoder::start_frame() {
  frame_ = load<Frame>(head_.data());
  head_size_ = 0;
  is_first_ = false;
  const auto kind = static_cast<int>(frame_.kind);
  if (frame_.size > most_payload(frame_.kind)) {
    throw Error(Status::exceeds_limit, "sent a frame of kind {} with {} bytes, and the limit is {}",
                kind, frame_.size, most_payload(frame_.kind));
  }
  const MutableBytes place = receiver_->place(frame_);
  if (is_stopped_) return;
  if (place.size() != frame_.size) {
    throw Error(Status::invalid, "sent a frame of kind {} with {} bytes in place of {}", kind,
                frame_.size, place.size());
  }
  missing_ = place;
  if (missing_.empty()) receiver_->arrived(frame_);
}

}  // namespace sharp::aggregation
