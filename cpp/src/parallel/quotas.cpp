#include "bitkin/parallel/quotas.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <thread>

#include "bitkin/parallel/job.h"

namespace bitkin {
namespace {

// Control groups version 2 has the quota and the period in one file, and version 1 has a file for
// each. "max" and -1 mean that there is no quota.
std::optional<size_t> cpu_quota_in(const std::string& folder) {
  long long quota = 0, period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return ceil_div(quota, period);
}

std::optional<size_t> memory_quota_in(const std::string& folder) {
  size_t bytes = 0;
  if (!(std::ifstream(folder + "/memory.max") >> bytes))
    std::ifstream(folder + "/memory.limit_in_bytes") >> bytes;
  return bytes ? std::optional(bytes) : std::nullopt;
}

size_t cpus_in_affinity() {
#ifdef __linux__
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) return CPU_COUNT(&cpus);
#endif
  return std::max(1u, std::thread::hardware_concurrency());
}

std::optional<size_t> least_quota(const std::string& memberships, const std::string& mount,
                                  const std::string& controller,
                                  std::optional<size_t> quota_in(const std::string&)) {
  std::optional<size_t> min_quota;
  std::ifstream lines(memberships);
  for (std::string number, controllers, group; std::getline(lines, number, ':') &&
                                               std::getline(lines, controllers, ':') &&
                                               std::getline(lines, group);) {
    const bool is_version_1 = !controllers.empty();
    if (is_version_1 && ("," + controllers + ",").find("," + controller + ",") == std::string::npos)
      continue;
    // Every ancestor's quota applies, and a container may see its own group as the root.
    for (size_t end = group.size(); end != std::string::npos; end = group.rfind('/')) {
      group.resize(end);
      const auto quota = quota_in(mount + (is_version_1 ? "/" + controller : "") + group);
      if (quota && (!min_quota || quota < min_quota)) min_quota = quota;
    }
  }
  return min_quota;
}

}  // namespace

std::optional<size_t> cpu_quota(const std::string& memberships, const std::string& mount) {
  return least_quota(memberships, mount, "cpu", cpu_quota_in);
}

std::optional<size_t> memory_quota(const std::string& memberships, const std::string& mount) {
  return least_quota(memberships, mount, "memory", memory_quota_in);
}

size_t available_cpus() {
  static const auto quota = cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup");
  const size_t cpus = cpus_in_affinity();
  return std::min(cpus, quota.value_or(cpus));
}

}  // namespace bitkin
