/* SPDX-License-Identifier: BSD-3-Clause */
#include "remote.h"

#include <csignal>
#include <list>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

/* The socket is the child's standard input, and each packet on it is one value. */
static void put(int fd, const Bytes &bytes)
{
    if (send(fd, bytes.data(), bytes.size(), MSG_NOSIGNAL) < 0) {
        throw std::runtime_error("the other process has gone");
    }
}

static Bytes get(int fd)
{
    Bytes bytes(256);
    ssize_t length = recv(fd, bytes.data(), bytes.size(), 0);

    if (length <= 0) {
        throw std::runtime_error("the other process has gone");
    }
    bytes.resize(length);
    return bytes;
}

static void put_text(int fd, const std::string &text)
{
    put(fd, Bytes(text.begin(), text.end()));
}

static std::string get_text(int fd)
{
    const Bytes bytes = get(fd);

    return {bytes.begin(), bytes.end()};
}

static void put_address(int fd, const Address &address)
{
    put(fd, address.device);
    put(fd, address.iface);
}

static Address get_address(int fd)
{
    return {get(fd), get(fd)};
}

Remote::Remote(const Node &home, const std::string &backend, size_t interfaces)
{
    const char *arguments[] = {"remote", "--gtest_also_run_disabled_tests", "--gtest_brief=1",
                               "--gtest_filter=DISABLED_Remote.Echoes", nullptr};
    posix_spawn_file_actions_t actions;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        throw std::runtime_error("no socket");
    }
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    int error = posix_spawn(&pid, program_invocation_name, &actions, nullptr,
                            const_cast<char **>(arguments), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    socket_fd = ends[0];
    if (error != 0) {
        throw std::runtime_error("no process");
    }

    put_text(socket_fd, backend);
    put_text(socket_fd, home.takes_datagrams() ? "y" : "n");
    put_text(socket_fd, std::to_string(interfaces));
    put_address(socket_fd, home.address());
    while (addresses.size() < interfaces) {
        addresses.push_back(get_address(socket_fd));
        words.push_back({std::stoul(get_text(socket_fd)), std::stoul(get_text(socket_fd))});
    }
}

Remote::~Remote()
{
    signal(SIGKILL);
    close(socket_fd);
}

void Remote::signal(int number)
{
    if (pid != 0) {
        kill(pid, number);
        waitpid(pid, nullptr, number == SIGSTOP ? WUNTRACED : number == SIGCONT ? WCONTINUED : 0);
        pid = number == SIGKILL ? 0 : pid;
    }
}

/* Returns whether its descriptor will tell of the next thing to do. */
static bool echo(Node &node, uct_ep_h home)
{
    unsigned events = uct_worker_progress(node.worker);

    for (; !node.inbox.empty() && try_bcopy(home, node.inbox.front()) == UCS_OK; ++events) {
        node.inbox.pop_front();
    }
    return events == 0 && uct_iface_event_arm(node.iface, UCT_EVENT_RECV) == UCS_OK;
}

/* The other process's main program. */
TEST(DISABLED_Remote, Echoes)
{
    const Settings settings = {{"BACKEND", get_text(STDIN_FILENO)},
                               {"DATAGRAMS", get_text(STDIN_FILENO)}};
    const size_t count = std::stoul(get_text(STDIN_FILENO));
    const Address home = get_address(STDIN_FILENO);
    std::deque<Node> nodes;
    std::deque<Memory> words;
    std::vector<uct_ep_h> eps;
    std::vector<pollfd> fds(count, {-1, POLLIN, POLLIN});

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (pollfd &fd : fds) {
        Node &node = nodes.emplace_back(settings);

        ASSERT_OK(node.status);
        ASSERT_OK(uct_iface_event_fd_get(node.iface, &fd.fd));
        eps.push_back(node.connect(home));
        put_address(STDIN_FILENO, node.address());
        put_text(STDIN_FILENO, std::to_string(words.emplace_back(node, Bytes(8)).address()));
        put_text(STDIN_FILENO, std::to_string(words.back().rkey));
    }
    do {
        for (size_t i = 0; i < count; ++i) {
            while (fds[i].revents != 0 && !echo(nodes[i], eps[i])) {
            }
        }
    } while (poll(fds.data(), count, -1) >= 0 || errno == EINTR);
}
