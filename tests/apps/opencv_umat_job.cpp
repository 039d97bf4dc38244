// A Feistel network whose halves live in Mats, and are lent to the device for each round.
// A Mat gets its pixels back when the last reference to its UMat goes. Every launch holds one until
// its event's callback has run, so a callback that comes late leaves the Mat stale.
#include <opencv2/core/ocl.hpp>
#include <opencv2/imgproc.hpp>

#include "job.h"

int main(int, char **argv)
{
    const int steps = std::stoi(argv[1]);
    cv::Mat left(256, 256, CV_8U), right(left.size(), CV_8U), table(1, 256, CV_8U);
    cv::RNG random(1);
    for (cv::Mat image : {left, right, table})
        random.fill(image, cv::RNG::UNIFORM, 0, 256);

    std::vector<double> sums;
    for (int step = 0; step < steps; step++) {
        stop_if_due(step, steps);
        {
            cv::UMat from = right.getUMat(cv::ACCESS_READ), to = left.getUMat(cv::ACCESS_RW);
            cv::UMat eroded, replaced, mixed;
            cv::erode(from, eroded, cv::Mat());
            cv::LUT(eroded, table, replaced);
            cv::transpose(replaced, mixed);
            cv::bitwise_xor(to, mixed, to);
        }
        sums.push_back(cv::sum(left)[0]);
        std::swap(left, right);
    }
    print_result(sums);
}
