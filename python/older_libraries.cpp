// What a newer compiler's headers ask of libraries that manylinux_2_28 does not have yet.

#include <new>
#include <sstream>
#include <string>

// glibc 2.32. At 0, counts are always changed atomically.
extern "C" {
__attribute__((weak, visibility("hidden"))) char __libc_single_threaded = 0;
}

// libstdc++ 11.
namespace std {
__attribute__((weak)) void __throw_bad_array_new_length() { throw bad_array_new_length(); }
}

// libstdc++ 9.
template std::basic_ostringstream<char>::basic_ostringstream();
template std::string::operator std::string_view() const noexcept;
