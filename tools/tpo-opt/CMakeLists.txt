tpo_add_compiler_tool(tpo-opt SOURCES Main.cpp LIBRARIES TpoDriver)
