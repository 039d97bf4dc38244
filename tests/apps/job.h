// What the C++ jobs share. See numerics.py.
#pragma once

#include <cstdlib>
#include <iostream>
#include <string>

// Stops for the test a third and two thirds of the way through.
inline void stop_if_due(int step, int steps)
{
    if (!std::getenv("CRANE_TEST_STOPS") || (step != steps / 3 && step != steps * 2 / 3))
        return;
    std::cout << "stop " << step << std::endl;
    std::string line;
    std::getline(std::cin, line);
}

template <typename Values> void print_result(const Values &values)
{
    std::cout.precision(17);
    std::cout << "result";
    for (auto value : values)
        std::cout << ' ' << value;
    std::cout << std::endl;
}
