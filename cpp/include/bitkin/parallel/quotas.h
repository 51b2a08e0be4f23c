#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace bitkin {

// Returns the CPU time that a process's control groups allow it, in whole CPUs and rounded up.
// `memberships` is its /proc/PID/cgroup, and `mount` is where the groups' folders are.
std::optional<size_t> cpu_quota(const std::string& memberships, const std::string& mount);
// Likewise for memory, in bytes.
std::optional<size_t> memory_quota(const std::string& memberships, const std::string& mount);

// Returns the number of CPUs that this thread may run on, or its container's quota if that is less.
size_t available_cpus();

}  // namespace bitkin
