have_tests=false
