#include "ggml/base/os/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "ggml/base/error.h"

extern char** environ;  // NOLINT(readability-redundant-declaration): only glibc declares it.

namespace qwren {
namespace {

constexpr int process_poll_interval_ms = 20;

class Pipe {
 public:
  Pipe() {
    if (pipe(descriptors_) != 0) throw_runtime_error("cannot create a pipe: ", describe_errno());
    for (const int descriptor : descriptors_) fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  }
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe() {
    close_end(descriptors_[0]);
    close_end(descriptors_[1]);
  }

  // Negative once it has ended.
  int get_read_end() const { return descriptors_[0]; }
  int get_write_end() const { return descriptors_[1]; }
  void close_write_end() { close_end(descriptors_[1]); }

  // Appends what is ready, and discards what exceeds `max_bytes`.
  void read_into(std::string& text, size_t max_bytes) {
    char buffer[1 << 16];
    const ssize_t count = read(descriptors_[0], buffer, sizeof buffer);
    if (count < 0 && errno == EINTR) return;
    if (count <= 0) return close_end(descriptors_[0]);
    if (text.size() < max_bytes) text.append(buffer, count);
  }

 private:
  static void close_end(int& descriptor) {
    if (descriptor >= 0) close(descriptor);
    descriptor = -1;
  }

  int descriptors_[2] = {-1, -1};
};

// Is killed on destruction, unless it has exited.
class ChildProcess {
 public:
  ChildProcess(const std::vector<std::string>& arguments, int input, int output, int error_output) {
    std::vector<char*> argument_pointers;
    argument_pointers.reserve(arguments.size() + 1);
    for (const std::string& argument : arguments) argument_pointers.push_back(const_cast<char*>(argument.c_str()));
    argument_pointers.push_back(nullptr);
    // The first definition counts. Callers parse the program's messages, so they must not be translated.
    // The model needs the cores, so the program gets one OpenMP thread.
    std::vector<char*> environment{const_cast<char*>("LC_ALL=C"), const_cast<char*>("OMP_THREAD_LIMIT=1")};
    for (char** variable = environ; *variable != nullptr; ++variable) environment.push_back(*variable);
    environment.push_back(nullptr);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, error_output, STDERR_FILENO);
    errno = posix_spawn(&id_, argument_pointers[0], &actions, nullptr, argument_pointers.data(), environment.data());
    const std::string reason = errno != 0 ? describe_errno() : "";
    posix_spawn_file_actions_destroy(&actions);
    if (!reason.empty()) throw_runtime_error("cannot run ", arguments[0], ": ", reason);
  }
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess() {
    if (has_exited_) return;
    kill(id_, SIGKILL);
    waitpid(id_, nullptr, 0);
  }

  void limit_memory([[maybe_unused]] size_t max_bytes) const {
#ifdef __linux__
    const rlimit limit{max_bytes, max_bytes};
    prlimit(id_, RLIMIT_DATA, &limit, nullptr);
#endif
  }

  // Returns whether it succeeded, once it has exited. If the host program ignores SIGCHLD, there is no status, and
  // the output alone must tell.
  std::optional<bool> poll_exit() {
    int status = 0;
    const pid_t result = waitpid(id_, &status, WNOHANG);
    if (result == 0) return std::nullopt;
    has_exited_ = true;
    return status == 0;
  }

 private:
  pid_t id_ = 0;
  bool has_exited_ = false;
};

}  // namespace

AnonymousFile::AnonymousFile(std::string_view contents) {
  const char* directory = std::getenv("TMPDIR");
  std::string path = concat(directory != nullptr && *directory != '\0' ? directory : "/tmp", "/qwren-XXXXXX");
  descriptor_ = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor_ < 0) throw_runtime_error("cannot create the temporary file ", path, ": ", describe_errno());
  unlink(path.c_str());
  while (!contents.empty()) {
    const ssize_t count = write(descriptor_, contents.data(), contents.size());
    if (count < 0) {
      const std::string reason = describe_errno();
      close(descriptor_);
      throw_runtime_error("cannot write the temporary file ", path, ": ", reason);
    }
    contents.remove_prefix(count);
  }
}

AnonymousFile::~AnonymousFile() { close(descriptor_); }

// A relative entry is ignored, since it could name a file in an untrusted working directory.
std::optional<std::string> find_program(const std::string& name) {
  const char* search_path = std::getenv("PATH");
  TextReader directories(search_path != nullptr ? search_path : "/usr/local/bin:/usr/bin");
  for (std::string directory; std::getline(directories, directory, ':');) {
    const std::filesystem::path path = std::filesystem::path(directory) / name;
    if (path.is_absolute() && access(path.c_str(), X_OK) == 0) return path.string();
  }
  return std::nullopt;
}

ProcessResult run_process(const std::vector<std::string>& arguments, const AnonymousFile& input,
                          size_t max_memory_bytes, const ProcessMonitor& monitor) {
  constexpr size_t max_log_bytes = 1 << 20;
  Pipe output, error_output;
  lseek(input.get_descriptor(), 0, SEEK_SET);
  ChildProcess child(arguments, input.get_descriptor(), output.get_write_end(), error_output.get_write_end());
  child.limit_memory(max_memory_bytes);
  output.close_write_end();
  error_output.close_write_end();

  ProcessResult result{};
  while (true) {
    pollfd pipes[] = {{output.get_read_end(), POLLIN, 0}, {error_output.get_read_end(), POLLIN, 0}};
    const bool is_drained = pipes[0].fd < 0 && pipes[1].fd < 0;
    if (const std::optional<bool> has_succeeded = is_drained ? child.poll_exit() : std::nullopt) {
      result.has_succeeded = *has_succeeded;
      return result;
    }
    poll(pipes, 2, is_drained ? 1 : process_poll_interval_ms);
    if (pipes[0].revents != 0) output.read_into(result.output, SIZE_MAX);
    if (pipes[1].revents != 0) error_output.read_into(result.log, max_log_bytes);
    monitor(result.output.size());
  }
}

}  // namespace qwren
