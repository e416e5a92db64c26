find_package(MLIR REQUIRED CONFIG)
set_target_properties(LLVMSupport PROPERTIES INTERFACE_LINK_LIBRARIES "m;LLVMDemangle")
