add_library(TpoTransport STATIC
  Bootstrap.cpp Connect.cpp ControlBlock.cpp LinkTest.cpp ReadyFlagCopier.cpp StartUp.cpp
  mirror/MirrorTransport.cpp mirror/Recording.cpp nccl/Attachment.cpp nccl/Communicator.cpp
  nccl/Forks.cpp nccl/NcclLibrary.cpp nccl/NcclTransport.cpp topology/Nvml.cpp
  topology/Topology.cpp nccl/Relay.cpp nccl/Settings.cpp nccl/Sockets.cpp peer/Loans.cpp
  peer/PeerSetup.cpp peer/PeerTransport.cpp watchdog/Interrupts.cpp watchdog/LaunchCheck.cpp
  watchdog/Watchdog.cpp)
target_link_libraries(TpoTransport PUBLIC TpoDevice Threads::Threads ${CMAKE_DL_LIBS})
