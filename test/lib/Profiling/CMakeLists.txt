tpo_add_gtest(ProfileTests SOURCES FitTest.cpp LIBRARIES TpoMeasuredReports)
