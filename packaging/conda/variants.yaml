c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]
c_compiler_version: ["14"]
# The bindgen that the verbs plugin uses is older than later releases.
clang_version: ["20"]
