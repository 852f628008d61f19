# find_package(Tagwire) gives the targets Tagwire::tagwire, which is shared, and Tagwire::static.
get_filename_component(_tagwire_libdir "${CMAKE_CURRENT_LIST_DIR}/../.." REALPATH)
get_filename_component(_tagwire_prefix "${_tagwire_libdir}/.." ABSOLUTE)

if(NOT TARGET Tagwire::tagwire)
  add_library(Tagwire::tagwire SHARED IMPORTED)
  add_library(Tagwire::static STATIC IMPORTED)
  set_target_properties(Tagwire::tagwire Tagwire::static PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_tagwire_prefix}/include")
  set_target_properties(Tagwire::tagwire PROPERTIES
    IMPORTED_LOCATION "${_tagwire_libdir}/libtagwire.so.0"
    IMPORTED_SONAME libtagwire.so.0)
  set_target_properties(Tagwire::static PROPERTIES
    IMPORTED_LOCATION "${_tagwire_libdir}/libtagwire.a"
    INTERFACE_LINK_LIBRARIES "util;rt;pthread;m;dl")
endif()
