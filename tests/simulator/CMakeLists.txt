# The wave simulator's own tests. cmake/Simulator.cmake builds the simulator.
