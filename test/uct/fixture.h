/* SPDX-License-Identifier: BSD-3-Clause */
/* Interfaces in one process, driven through the public UCT API as a program would. */
#ifndef CHIME_TEST_UCT_FIXTURE_H
#define CHIME_TEST_UCT_FIXTURE_H

#include <gtest/gtest.h>
#include <ucs/debug/log_def.h>
#include <uct/api/uct.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#define ASSERT_OK(call) ASSERT_STREQ(ucs_status_string(ucs_status_t(call)), "Success")

using Bytes = std::vector<uint8_t>;
using Settings = std::map<std::string, std::string>;

/* For a test that is about connections. */
inline const Settings no_datagrams = {{"DATAGRAMS", "n"}};

Bytes pattern(size_t length, uint64_t seed);

/* `count`, divided by CHIME_TEST_DIVISOR on a slow machine. */
size_t scaled(size_t count);

/* A counter of this process's soft NIC, or -1 on any other device. */
int64_t soft_counter(const char *name);

/* How many objects of a kind ("qp", "mr") there are: this process's on the soft NIC, else all. */
int64_t live_objects(const std::string &kind);

size_t open_descriptors();

uct_component_h chime_component();

struct Completion : uct_completion_t {
    explicit Completion(int operations = 1);
    bool done = false;
};

struct Message {
    uint8_t id;
    Bytes data;
    bool operator==(const Message &other) const;
};
void PrintTo(const Message &message, std::ostream *out);

struct Address {
    Bytes device, iface;
};

/* A memory domain, a worker and an interface. */
class Node
{
public:
    explicit Node(const Settings &settings, uct_iface_params_t params = {});
    ~Node();
    Node(const Node &) = delete;

    Address address() const;
    bool takes_datagrams() const;
    uct_ep_h connect(const Address &address, unsigned path = 0);
    uct_ep_h connect(const Node &peer);

    ucs_status_t status = UCS_ERR_NO_DEVICE; /* of opening it */
    uct_md_h md = nullptr;
    uct_worker_h worker = nullptr;
    uct_iface_h iface = nullptr;
    uct_iface_attr_t attr = {};

    std::deque<Message> inbox;
    std::vector<std::pair<uct_ep_h, ucs_status_t>> errors;
    std::function<void(uct_ep_h)> on_error;
    /* If set, takes the place of the inbox. */
    std::function<ucs_status_t(uint8_t id, void *data, size_t length, unsigned flags)> on_message;

private:
    struct Route {
        Node *node;
        uint8_t id;
    };
    static ucs_status_t receive(void *arg, void *data, size_t length, unsigned flags);
    ucs_status_t open(const Settings &settings, uct_iface_params_t params);

    ucs_async_context_t *async = nullptr;
    Route routes[UCT_AM_ID_MAX] = {};
};

/* Registered memory, and its key as a peer would get it. */
class Memory
{
public:
    Memory(Node &node, Bytes contents, unsigned access = UCT_MD_MEM_ACCESS_ALL);
    ~Memory();
    Memory(const Memory &) = delete;

    uct_iov_t iov(size_t offset, size_t length);
    uct_iov_t iov();
    uint64_t address(size_t offset = 0) const;

    Bytes bytes;
    uct_mem_h memh = nullptr;
    uct_rkey_t rkey = 0;

private:
    uct_md_h md;
};

/* A pending request that runs a function. */
struct Request : uct_pending_req_t {
    explicit Request(std::function<ucs_status_t()> body);
    std::function<ucs_status_t()> body;
};

/* The back ends of the first node and of the others. */
struct Backends {
    std::string name, first, others;
};
void PrintTo(const Backends &backends, std::ostream *out);

/* Those that CHIME_TEST_BACKENDS lists, by default "direct,verbs,mixed". */
std::vector<Backends> backends_to_test();

/* Fails a test for any warning or error in UCX's log that it has not asked for. */
class Logged : public testing::Test
{
protected:
    void SetUp() override;
    void TearDown() override;

    /* Removes the lines that hold `text`, and returns how many there were. */
    static size_t take_log(const std::string &text);
};

class Transport : public Logged, public testing::WithParamInterface<Backends>
{
protected:
    void TearDown() override;

    Node &add_node(Settings settings = {}, const uct_iface_params_t &params = {});
    void remove_node(Node &node);

    /* Progresses every node that is not asleep. Throws if the condition takes a minute. */
    void progress();
    void wait_for(const std::function<bool()> &condition);
    void wait_for(const Completion &completion);
    void wait_for_messages(Node &node, size_t count);

    /* Calls until the answer is not NO_RESOURCE, and returns that answer. */
    ssize_t retry(const std::function<ssize_t()> &operation);

    /* Runs an operation that takes a completion to its end, and returns its status. */
    ucs_status_t complete(const std::function<ucs_status_t(uct_completion_t *)> &operation);
    ucs_status_t flush(uct_ep_h ep, unsigned flags = 0);
    ucs_status_t send_and_flush(uct_ep_h ep, const Message &message);

    /* Sends until the peer has given `ep` large buffers, and empties its inbox. */
    void grow_ring(uct_ep_h ep, Node &peer);

    std::vector<std::unique_ptr<Node>> nodes;
    Node *asleep = nullptr;
};

/* One try at each form of active message. A short one has at least 8 bytes. */
ssize_t try_short(uct_ep_h ep, const Message &message);
ssize_t try_bcopy(uct_ep_h ep, const Message &message);
size_t pack_bytes(void *destination, void *bytes);
void unpack_bytes(void *bytes, const void *data, size_t length);

#define CHIME_SUITE(name)                                                                          \
    typedef Transport name;                                                                        \
    INSTANTIATE_TEST_SUITE_P(, name, testing::ValuesIn(backends_to_test()),                        \
                             testing::PrintToStringParamName())

#endif
