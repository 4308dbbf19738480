// Finding devices, and selecting one for a call.
#pragma once

#include "model.h"

namespace tolka {

tolka_status probe(tolka_capabilities *capabilities);
tolka_status describe_device(int32_t index, tolka_gpu_device *device);
tolka_status create_model(int32_t device_index, tolka_model **model);
tolka_status move_model(tolka_model &model, bool to_host);

// Gives the thread its own device back at the end, since PyTorch may be using that.
class DeviceScope {
 public:
  tolka_status enter(int32_t index);
  ~DeviceScope();

 private:
  int previous_ = -1;
};

}  // namespace tolka
