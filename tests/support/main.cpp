// Under --gtest_brief, skips are counted by reason so that they do not bury the failures.
#include <gtest/gtest.h>

#include <iostream>
#include <map>
#include <memory>
#include <string>

namespace {

class SkipCounter : public testing::EmptyTestEventListener {
 public:
  explicit SkipCounter(testing::TestEventListener* printer) : printer_(printer) {}

  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (result.skipped()) {
      const std::string message = result.message();
      ++skips_[message.substr(0, message.find('\n'))];
    } else {
      printer_->OnTestPartResult(result);
    }
  }

  void OnTestEnd(const testing::TestInfo& test) override { printer_->OnTestEnd(test); }

  void OnTestIterationEnd(const testing::UnitTest& tests, int iteration) override {
    for (const auto& [reason, count] : skips_) std::cout << count << " skipped: " << reason << "\n";
    skips_.clear();
    printer_->OnTestIterationEnd(tests, iteration);
  }

 private:
  std::unique_ptr<testing::TestEventListener> printer_;
  std::map<std::string, int> skips_;
};

}  // namespace

int main(int count, char** arguments) {
  testing::InitGoogleTest(&count, arguments);
  if (GTEST_FLAG_GET(brief)) {
    testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
    listeners.Append(new SkipCounter(listeners.Release(listeners.default_result_printer())));
  }
  return RUN_ALL_TESTS();
}
