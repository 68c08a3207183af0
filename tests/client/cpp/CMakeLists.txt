warpfold_test(client_test SOURCES client_test.cc credentials_test.cc served_test.cc
              LIBRARIES warpfold_client warpfold_proto warpfold_server_process)
add_dependencies(client_test warpfold-server)
