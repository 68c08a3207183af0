add_subdirectory(cpp)
if(WARPFOLD_CLI)
  add_subdirectory(cli)
endif()
