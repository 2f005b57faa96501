/* SPDX-License-Identifier: BSD-3-Clause */
#include "fixture.h"

#include "config.h"

#include "softnic/softnic.h"

#include <ucs/async/async_fwd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <mutex>
#include <sched.h>
#include <unistd.h>

static std::string environment(const char *name, const char *fallback)
{
    const char *value = getenv(name);

    return value != nullptr ? value : fallback;
}

static void require(ucs_status_t status, const char *what)
{
    if (status != UCS_OK) {
        throw std::runtime_error(std::string(what) + ": " + ucs_status_string(status));
    }
}

Bytes pattern(size_t length, uint64_t seed)
{
    Bytes bytes(length);
    uint64_t state = seed * 0x9e3779b97f4a7c15 + 1;

    for (size_t offset = 0; offset < length; offset += sizeof(state)) {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        memcpy(&bytes[offset], &state, std::min(sizeof(state), length - offset));
    }
    return bytes;
}

size_t scaled(size_t count)
{
    return std::max<size_t>(count / std::stoul(environment("CHIME_TEST_DIVISOR", "1")), 1);
}

int64_t soft_counter(const char *name)
{
    uint64_t value;

    if (chime_soft_nic_counter == nullptr) {
        return -1;
    }
    require(chime_soft_nic_counter(nullptr, name, &value) ? UCS_OK : UCS_ERR_NO_ELEM, name);
    return int64_t(value);
}

int64_t live_objects(const std::string &kind)
{
    if (chime_soft_nic_counter != nullptr) {
        return soft_counter((kind + "s_live").c_str());
    }
    /* Of all processes, since the kernel lists an object under the thread that made it. */
    const std::string command = "rdma resource show " + kind;
    /* NOLINTNEXTLINE(cert-env33-c): the command is this file's own */
    FILE *listing = popen(command.c_str(), "r");
    int64_t lines = 0;

    require(listing != nullptr ? UCS_OK : UCS_ERR_IO_ERROR, "running rdma");
    for (int c; (c = fgetc(listing)) != EOF;) {
        lines += c == '\n';
    }
    require(pclose(listing) == 0 ? UCS_OK : UCS_ERR_IO_ERROR, "running rdma");
    return lines;
}

size_t open_descriptors()
{
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

uct_component_h chime_component()
{
    uct_component_h *list, found = nullptr;
    unsigned count;

    require(uct_query_components(&list, &count), "listing components");
    for (unsigned i = 0; i < count; ++i) {
        uct_component_attr_t attr = {};

        attr.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME;
        require(uct_component_query(list[i], &attr), "querying a component");
        found = strcmp(attr.name, "chime") == 0 ? list[i] : found;
    }
    uct_release_component_list(list);
    require(found != nullptr ? UCS_OK : UCS_ERR_NO_ELEM, "finding chime (run under chime-run)");
    return found;
}

static std::string first_md_name()
{
    uct_md_resource_desc_t resources[64];
    uct_component_attr_t attr = {};

    attr.field_mask =
        UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT | UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
    attr.md_resources = resources;
    require(uct_component_query(chime_component(), &attr), "listing devices");
    require(attr.md_resource_count > 0 ? UCS_OK : UCS_ERR_NO_DEVICE, "listing devices");
    return resources[0].md_name;
}

Completion::Completion(int operations)
    : uct_completion_t{[](uct_completion_t *self) {
                           EXPECT_FALSE(static_cast<Completion *>(self)->done);
                           static_cast<Completion *>(self)->done = true;
                       },
                       operations, UCS_OK}
{
}

bool Message::operator==(const Message &other) const
{
    return id == other.id && data == other.data;
}

void PrintTo(const Message &message, std::ostream *out)
{
    *out << "id " << int(message.id) << ", " << message.data.size()
         << " bytes: " << testing::PrintToString(message.data);
}

Node::Node(const Settings &settings, uct_iface_params_t params)
{
    require(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, &async), "async context");
    require(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker), "worker");
    status = open(settings, params);
}

ucs_status_t Node::open(const Settings &settings, uct_iface_params_t params)
{
    static const std::string md_name = first_md_name();
    const std::string device = md_name + ":1";
    uct_iface_config_t *iface_config;
    uct_md_config_t *md_config;
    Settings rest;

    require(uct_md_config_read(chime_component(), nullptr, nullptr, &md_config), "settings");
    for (const auto &[name, value] : settings) {
        if (uct_config_modify(md_config, (UCX_SETTING_PREFIX + name).c_str(), value.c_str()) !=
            UCS_OK) {
            rest[name] = value;
        }
    }
    ucs_status_t opened = uct_md_open(chime_component(), md_name.c_str(), md_config, &md);
    uct_config_release(md_config);
    if (opened != UCS_OK) {
        return opened;
    }

    params.field_mask |= UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE |
                         UCT_IFACE_PARAM_FIELD_ERR_HANDLER | UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG;
    params.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
    params.mode.device.tl_name = "chime";
    params.mode.device.dev_name = device.c_str();
    params.err_handler_arg = this;
    params.err_handler = [](void *self, uct_ep_h ep, ucs_status_t error) {
        auto *node = static_cast<Node *>(self);

        node->errors.emplace_back(ep, error);
        if (node->on_error) {
            node->on_error(ep);
        }
        return UCS_OK;
    };

    require(uct_md_iface_config_read(md, "chime", nullptr, nullptr, &iface_config), "settings");
    for (auto one = rest.begin(); one != rest.end() && opened == UCS_OK; ++one) {
        opened = uct_config_modify(iface_config, (UCX_SETTING_PREFIX + one->first).c_str(),
                                   one->second.c_str());
    }
    if (opened == UCS_OK) {
        opened = uct_iface_open(md, worker, &params, iface_config, &iface);
    }
    uct_config_release(iface_config);
    if (opened != UCS_OK) {
        return opened;
    }

    for (unsigned id = 0; id < UCT_AM_ID_MAX; ++id) {
        routes[id] = {this, uint8_t(id)};
        require(uct_iface_set_am_handler(iface, id, receive, &routes[id], 0), "handler");
    }
    uct_iface_progress_enable(iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    return uct_iface_query(iface, &attr);
}

Node::~Node()
{
    if (iface != nullptr) {
        uct_iface_close(iface);
    }
    if (md != nullptr) {
        uct_md_close(md);
    }
    uct_worker_destroy(worker);
    ucs_async_context_destroy(async);
}

ucs_status_t Node::receive(void *arg, void *data, size_t length, unsigned flags)
{
    const Route *route = static_cast<Route *>(arg);
    const uint8_t *bytes = static_cast<uint8_t *>(data);

    if (route->node->on_message) {
        return route->node->on_message(route->id, data, length, flags);
    }
    route->node->inbox.push_back({route->id, Bytes(bytes, bytes + length)});
    return UCS_OK;
}

Address Node::address() const
{
    Address address = {Bytes(attr.device_addr_len), Bytes(attr.iface_addr_len)};

    uct_iface_get_device_address(iface, reinterpret_cast<uct_device_addr_t *>(&address.device[0]));
    uct_iface_get_address(iface, reinterpret_cast<uct_iface_addr_t *>(&address.iface[0]));
    return address;
}

bool Node::takes_datagrams() const
{
    const Bytes bytes = address().iface;

    return Bytes(bytes.end() - sizeof(uint32_t), bytes.end()) != Bytes(sizeof(uint32_t));
}

uct_ep_h Node::connect(const Address &address, unsigned path)
{
    uct_ep_params_t params = {};
    uct_ep_h ep = nullptr;

    params.field_mask = UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR |
                        UCT_EP_PARAM_FIELD_IFACE_ADDR | UCT_EP_PARAM_FIELD_PATH_INDEX;
    params.iface = iface;
    params.dev_addr = reinterpret_cast<const uct_device_addr_t *>(address.device.data());
    params.iface_addr = reinterpret_cast<const uct_iface_addr_t *>(address.iface.data());
    params.path_index = path;
    return uct_ep_create(&params, &ep) == UCS_OK ? ep : nullptr;
}

uct_ep_h Node::connect(const Node &peer)
{
    return connect(peer.address());
}

Memory::Memory(Node &node, Bytes contents, unsigned access)
    : bytes(std::move(contents)), md(node.md)
{
    uct_rkey_bundle_t bundle;
    char packed[64];

    require(uct_md_mem_reg(md, bytes.data(), bytes.size(), access, &memh), "registering");
    require(uct_md_mkey_pack(md, memh, packed), "packing a key");
    require(uct_rkey_unpack(chime_component(), packed, &bundle), "unpacking a key");
    rkey = bundle.rkey;
}

Memory::~Memory()
{
    EXPECT_EQ(uct_md_mem_dereg(md, memh), UCS_OK);
}

uct_iov_t Memory::iov(size_t offset, size_t length)
{
    return {bytes.data() + offset, length, memh, 0, 1};
}

uct_iov_t Memory::iov()
{
    return iov(0, bytes.size());
}

uint64_t Memory::address(size_t offset) const
{
    return reinterpret_cast<uintptr_t>(bytes.data()) + offset;
}

Request::Request(std::function<ucs_status_t()> function)
    : uct_pending_req_t{[](uct_pending_req_t *self) {
                            return static_cast<Request *>(self)->body();
                        },
                        {}},
      body(std::move(function))
{
}

void PrintTo(const Backends &backends, std::ostream *out)
{
    std::string model = environment("CHIME_SOFT_NIC", "device");

    std::replace_if(
        model.begin(), model.end(), [](char c) { return isalnum(c) == 0; }, '_');
    *out << model << "_" << backends.name;
}

std::vector<Backends> backends_to_test()
{
    const std::string wanted = environment("CHIME_TEST_BACKENDS", "direct,verbs,mixed");
    std::vector<Backends> list;

    for (const Backends &backends :
         {Backends{"direct", "direct", "direct"}, Backends{"verbs", "verbs", "verbs"},
          Backends{"mixed", "direct", "verbs"}}) {
        if (wanted.find(backends.name) != std::string::npos) {
            list.push_back(backends);
        }
    }
    return list;
}

static std::mutex log_mutex;
static std::vector<std::string> log_lines;

static ucs_log_func_rc_t record_log(const char *file, unsigned line, const char *function,
                                    ucs_log_level_t level, const ucs_log_component_config_t *config,
                                    const char *format, va_list args)
{
    char text[1024];

    if (level > UCS_LOG_LEVEL_WARN || level == UCS_LOG_LEVEL_FATAL) {
        return UCS_LOG_FUNC_RC_CONTINUE;
    }
    vsnprintf(text, sizeof(text), format, args);
    std::lock_guard<std::mutex> lock(log_mutex);
    log_lines.emplace_back(text);
    return UCS_LOG_FUNC_RC_STOP;
}

void Logged::SetUp()
{
    ucs_log_push_handler(record_log);
}

void Logged::TearDown()
{
    ucs_log_pop_handler();
    EXPECT_EQ(log_lines, std::vector<std::string>());
    log_lines.clear();
}

size_t Logged::take_log(const std::string &text)
{
    std::lock_guard<std::mutex> lock(log_mutex);
    auto kept = std::remove_if(log_lines.begin(), log_lines.end(), [&](const std::string &line) {
        return line.find(text) != std::string::npos;
    });
    size_t taken = log_lines.end() - kept;

    log_lines.erase(kept, log_lines.end());
    return taken;
}

void Transport::TearDown()
{
    nodes.clear();
    Logged::TearDown();
}

Node &Transport::add_node(Settings settings, const uct_iface_params_t &params)
{
    settings.emplace("BACKEND", nodes.empty() ? GetParam().first : GetParam().others);
    nodes.push_back(std::make_unique<Node>(settings, params));
    require(nodes.back()->status, "opening an interface");
    return *nodes.back();
}

void Transport::remove_node(Node &node)
{
    nodes.erase(std::find_if(nodes.begin(), nodes.end(),
                             [&](const auto &entry) { return entry.get() == &node; }));
}

void Transport::progress()
{
    unsigned count = 0;

    for (const auto &node : nodes) {
        count += node.get() == asleep ? 0 : uct_worker_progress(node->worker);
    }
    /* The device's threads and the connection manager may need this core. */
    if (count == 0) {
        sched_yield();
    }
}

void Transport::wait_for(const std::function<bool()> &condition)
{
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);

    while (!condition()) {
        require(std::chrono::steady_clock::now() < deadline ? UCS_OK : UCS_ERR_TIMED_OUT,
                "waiting");
        progress();
    }
}

void Transport::wait_for(const Completion &completion)
{
    wait_for([&] { return completion.done; });
}

void Transport::wait_for_messages(Node &node, size_t count)
{
    wait_for([&] { return node.inbox.size() >= count; });
}

ssize_t Transport::retry(const std::function<ssize_t()> &operation)
{
    ssize_t result;

    wait_for([&] { return (result = operation()) != UCS_ERR_NO_RESOURCE; });
    return result;
}

ucs_status_t Transport::complete(const std::function<ucs_status_t(uct_completion_t *)> &operation)
{
    Completion completion;
    auto status = ucs_status_t(retry([&] { return operation(&completion); }));

    if (status != UCS_INPROGRESS) {
        EXPECT_EQ(completion.count, 1);
        return status;
    }
    wait_for(completion);
    return completion.status;
}

ucs_status_t Transport::flush(uct_ep_h ep, unsigned flags)
{
    return complete([&](uct_completion_t *done) { return uct_ep_flush(ep, flags, done); });
}

ucs_status_t Transport::send_and_flush(uct_ep_h ep, const Message &message)
{
    auto status = ucs_status_t(retry([&] { return try_bcopy(ep, message); }));

    return status != UCS_OK ? status : flush(ep);
}

void Transport::grow_ring(uct_ep_h ep, Node &peer)
{
    const Message message = {0, Bytes(8)};
    const size_t count = peer.inbox.size() + 160;

    /* A put takes a peer from UD to RC. */
    if (peer.takes_datagrams() && environment("UCX_CHIME_MAX_QPS", "") != "0") {
        Memory word(peer, Bytes(8));

        require(ucs_status_t(retry([&] {
                    return uct_ep_put_short(ep, message.data.data(), 8, word.address(), word.rkey);
                })),
                "putting");
        require(flush(ep), "flushing");
    }
    while (peer.inbox.size() < count) {
        size_t before = peer.inbox.size();

        require(ucs_status_t(retry([&] { return try_short(ep, message); })), "sending");
        wait_for_messages(peer, before + 1);
    }
    peer.inbox.clear();
}

ssize_t try_short(uct_ep_h ep, const Message &message)
{
    uint64_t header;

    memcpy(&header, message.data.data(), sizeof(header));
    return uct_ep_am_short(ep, message.id, header, message.data.data() + sizeof(header),
                           message.data.size() - sizeof(header));
}

size_t pack_bytes(void *destination, void *bytes)
{
    const Bytes &source = *static_cast<const Bytes *>(bytes);

    std::copy(source.begin(), source.end(), static_cast<uint8_t *>(destination));
    return source.size();
}

void unpack_bytes(void *bytes, const void *data, size_t length)
{
    const auto *from = static_cast<const uint8_t *>(data);

    static_cast<Bytes *>(bytes)->assign(from, from + length);
}

ssize_t try_bcopy(uct_ep_h ep, const Message &message)
{
    ssize_t result =
        uct_ep_am_bcopy(ep, message.id, pack_bytes, const_cast<Bytes *>(&message.data), 0);

    EXPECT_TRUE(result < 0 || size_t(result) == message.data.size());
    return std::min<ssize_t>(result, UCS_OK);
}
