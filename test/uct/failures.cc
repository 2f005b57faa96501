/* SPDX-License-Identifier: BSD-3-Clause */
/* Peers that break the protocol, and peers that come and go at random. */
#include "fixture.h"

#include "link/common/wire.h"
#include "softnic/softnic.h"

#include <rdma/rdma_verbs.h>

#include <fcntl.h>
#include <list>
#include <random>

CHIME_SUITE(Failures);

/* Calls an interface with plain librdmacm, and says whatever it is told to. */
class Impostor
{
public:
    explicit Impostor(const Node &node) : channel(rdma_create_event_channel())
    {
        const Address address = node.address();
        chime_device_address_t device;
        chime_iface_address_t iface;
        sockaddr_in target = {};

        memcpy(&device, address.device.data(), sizeof(device));
        memcpy(&iface, address.iface.data(), sizeof(iface));
        handshake.magic = CHIME_HANDSHAKE_MAGIC;
        handshake.version = CHIME_WIRE_VERSION;
        handshake.mtu = IBV_MTU_4096;
        handshake.recv_depth = CHIME_FIRST_CREDITS;
        handshake.target_token = iface.token;
        handshake.ip = device.ip;
        handshake.source_id = iface.token ^ (++count << 8);

        target.sin_family = AF_INET;
        memcpy(&target.sin_addr, &address.device[sizeof(device) - 4], 4);
        sockaddr_in source = target;
        target.sin_port = htons(iface.port);

        EXPECT_EQ(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP), 0);
        rdma_resolve_addr(id, reinterpret_cast<sockaddr *>(&source),
                          reinterpret_cast<sockaddr *>(&target), 2000);
        EXPECT_EQ(next_event(), RDMA_CM_EVENT_ADDR_RESOLVED);
        rdma_resolve_route(id, 2000);
        EXPECT_EQ(next_event(), RDMA_CM_EVENT_ROUTE_RESOLVED);

        ibv_qp_init_attr attr = {};

        attr.cap = {4, 4, 1, 1, 0};
        attr.qp_type = IBV_QPT_RC;
        EXPECT_EQ(rdma_create_qp(id, nullptr, &attr), 0);
        mr = rdma_reg_msgs(id, words, sizeof(words));
    }

    ~Impostor()
    {
        rdma_disconnect(id);
        rdma_destroy_qp(id);
        rdma_dereg_mr(mr);
        rdma_destroy_id(id);
        rdma_destroy_event_channel(channel);
    }

    /* Returns the interface's verdict. */
    int call(size_t length = sizeof(chime_handshake_t))
    {
        rdma_conn_param param = {};

        param.private_data = &handshake;
        param.private_data_len = length;
        param.responder_resources = param.initiator_depth = 1;
        EXPECT_EQ(rdma_connect(id, &param), 0);
        next_event();
        return answer.verdict;
    }

    void send(std::vector<uint64_t> frame, size_t length)
    {
        std::copy(frame.begin(), frame.end(), words);
        EXPECT_EQ(rdma_post_send(id, nullptr, words, length, mr, IBV_SEND_SIGNALED), 0);
        fcntl(channel->fd, F_SETFL, O_NONBLOCK);
    }

    int next_event()
    {
        rdma_cm_event *event;

        if (rdma_get_cm_event(channel, &event) != 0) {
            return -1;
        }
        const int type = event->event;

        if (event->param.conn.private_data_len >= sizeof(answer)) {
            memcpy(&answer, event->param.conn.private_data, sizeof(answer));
        }
        rdma_ack_cm_event(event);
        return type;
    }

    chime_handshake_t handshake = {};

private:
    static inline uint64_t count;
    rdma_event_channel *channel;
    rdma_cm_id *id = nullptr;
    ibv_mr *mr;
    chime_handshake_t answer = {};
    uint64_t words[4] = {};
};

TEST_P(Failures, ABadRequestIsRejected)
{
    Node &node = add_node(), &friendly = add_node();
    Impostor token(node), version(node), magic(node), depth(node), cut(node);

    token.handshake.target_token ^= CHIME_BIT(63);
    EXPECT_EQ(token.call(), CHIME_VERDICT_WRONG_TOKEN);
    ++version.handshake.version;
    EXPECT_EQ(version.call(), CHIME_VERDICT_WRONG_VERSION);
    ++magic.handshake.magic;
    EXPECT_EQ(magic.call(), CHIME_VERDICT_MALFORMED);
    depth.handshake.recv_depth = 1;
    EXPECT_EQ(depth.call(), CHIME_VERDICT_MALFORMED);
    EXPECT_EQ(cut.call(offsetof(chime_handshake_t, source_id)), CHIME_VERDICT_MALFORMED);

    grow_ring(friendly.connect(node), node);
}

TEST_P(Failures, ABadFrameCostsItsConnectionOnly)
{
    const uint64_t credit = chime_field(CHIME_RECORD_CREDITS, 1);
    const struct {
        std::vector<uint64_t> words;
        size_t length;
        const char *complaint;
    } frames[] = {
        {{0}, 4, "malformed"},
        {{chime_record_header(0x1234, 0)}, 8, "malformed"},
        {{chime_record_header(0, CHIME_MAX_PAYLOAD + 1)}, 16, "malformed"},
        {{chime_record_header(CHIME_RECORD_EMPTY, 0), chime_record_header(0, 9)}, 24, "malformed"},
        {{chime_record_header(CHIME_RECORD_EMPTY, 0) | credit}, 8, "more credits"},
        {{chime_record_header(CHIME_RECORD_RESIZE, 8), 1 << 20}, 16, "impossible buffer size"},
    };
    Node &node = add_node(), &friendly = add_node();
    uct_ep_h ep = friendly.connect(node);

    grow_ring(ep, node);
    for (const auto &frame : frames) {
        Impostor impostor(node);

        ASSERT_EQ(impostor.call(), CHIME_VERDICT_ACCEPTED);
        impostor.send(frame.words, frame.length);
        /* The latter if the frame has overtaken the end of rdma_cm's own handshake. */
        wait_for([&] {
            const int event = impostor.next_event();

            return event == RDMA_CM_EVENT_DISCONNECTED || event == RDMA_CM_EVENT_REJECTED;
        });
        wait_for([&] { return take_log(frame.complaint) == 1; });
        EXPECT_TRUE(node.inbox.empty());
    }
    grow_ring(ep, node);
    EXPECT_TRUE(friendly.errors.empty());
}

/* The impostor names a listener that nobody has, as if its host had restarted. */
TEST_P(Failures, ACallerThatNeverSaysHelloIsCheckedAndDropped)
{
    Node &node = add_node();
    Impostor impostor(node);

    impostor.handshake.port = 1;
    ASSERT_EQ(impostor.call(), CHIME_VERDICT_ACCEPTED);
    EXPECT_EQ(impostor.next_event(), RDMA_CM_EVENT_DISCONNECTED);
    progress();
    take_log("nothing listens there");
}

/* The impostor takes the peer's place, and hangs up before its hello. */
TEST_P(Failures, ACallThatComesToNothingIsFollowedByOurOwn)
{
    Node &node = add_node(no_datagrams), &peer = add_node();
    uct_ep_h ep = node.connect(peer);
    const Message message = {1, pattern(16, 1)};
    chime_iface_address_t address;

    memcpy(&address, peer.address().iface.data(), sizeof(address));
    {
        Impostor impostor(node);

        impostor.handshake.source_id = address.token;
        impostor.handshake.port = address.port;
        ASSERT_EQ(impostor.call(), CHIME_VERDICT_ACCEPTED);
        progress();
        ASSERT_OK(try_short(ep, message));
    }
    wait_for_messages(peer, 1);
    EXPECT_EQ(peer.inbox.front(), message);
    EXPECT_TRUE(node.errors.empty());
}

TEST_P(Failures, AFailureInTheMiddleCompletesEverything)
{
    Node &node = add_node(), &peer = add_node();
    uct_ep_h ep = node.connect(peer);
    Memory local(node, Bytes(1 << 16));
    auto remote = std::make_unique<Memory>(peer, Bytes(1 << 16));
    const uint64_t address = remote->address();
    const uct_rkey_t rkey = remote->rkey;
    uct_iov_t iov = local.iov();
    std::list<Completion> completions;
    Request waiting([] { return UCS_ERR_NO_RESOURCE; });
    size_t purged = 0;

    ASSERT_OK(complete([&](uct_completion_t *done) {
        return uct_ep_get_zcopy(ep, &iov, 1, address, rkey, done);
    }));
    /* Inside a handler, where the event thread cannot notice the loss before the gets are posted.
     */
    node.on_message = [&](uint8_t, void *, size_t, unsigned) {
        remote.reset();
        remove_node(peer);
        while (uct_ep_get_zcopy(ep, &iov, 1, address, rkey, &completions.emplace_back()) ==
               UCS_INPROGRESS) {
        }
        completions.pop_back();
        EXPECT_EQ(uct_ep_pending_add(ep, &waiting, 0), UCS_OK);
        return UCS_OK;
    };
    asleep = &node;
    ASSERT_OK(send_and_flush(peer.connect(node), {0, Bytes(8)}));
    asleep = nullptr;
    while (remote != nullptr) {
        uct_worker_progress(node.worker);
    }
    wait_for([&] { return !node.errors.empty(); });

    EXPECT_FALSE(completions.empty());
    for (const Completion &completion : completions) {
        ASSERT_TRUE(completion.done);
        EXPECT_EQ(completion.status, node.errors[0].second);
    }
    EXPECT_EQ(uct_ep_flush(ep, 0, nullptr), node.errors[0].second);
    uct_ep_pending_purge(
        ep, [](uct_pending_req_t *, void *count) { ++*static_cast<size_t *>(count); }, &purged);
    EXPECT_EQ(purged, 1U);
    EXPECT_EQ(uct_iface_flush(node.iface, 0, nullptr), UCS_OK);
    EXPECT_EQ(node.errors.size(), 1U);
    EXPECT_EQ(take_log("lost the peer"), 1U);
}

TEST_P(Failures, APeerThatLeavesMessagesUnreadIsAnError)
{
    for (bool reads : {true, false}) {
        Node &node = add_node(no_datagrams), &peer = add_node();
        uct_ep_h ep = node.connect(peer);

        grow_ring(ep, peer);
        for (int i = 0; i < 3; ++i) {
            ASSERT_OK(try_short(ep, {0, Bytes(8)}));
        }
        wait_for_messages(peer, reads ? 3 : 0);
        remove_node(peer);
        wait_for([&] { return !node.errors.empty(); });
        EXPECT_EQ(take_log("data sent to it may not have arrived"), reads ? 0U : 1U);
    }
}

/* As under MPI, where UCP drops the endpoint and its requests without a word. */
TEST_P(Failures, APeerTakesMessagesUntilItsFailureIsTold)
{
    Node &node = add_node(), &peer = add_node();
    uct_ep_h eps[] = {node.connect(peer), node.connect(peer)};
    const Message message = {1, pattern(16, 1)};
    Completion flushed;
    ucs_status_t flush_status = UCS_OK;

    for (uct_ep_h ep : eps) {
        ASSERT_OK(send_and_flush(ep, message));
    }
    remove_node(peer);
    /* The link learns of the end in the background, or from a check. */
    for (int i = 0; i < 10; ++i) {
        ASSERT_OK(uct_ep_check(eps[0], 0, nullptr));
        usleep(10000);
    }
    ASSERT_OK(try_short(eps[1], message));

    node.on_error = [&](uct_ep_h ep) {
        if (ep == eps[0]) {
            flush_status = uct_ep_flush(eps[1], 0, &flushed);
        }
    };
    wait_for([&] { return node.errors.size() == 2; });
    EXPECT_TRUE(flush_status < UCS_OK || (flushed.done && flushed.status < UCS_OK));
    EXPECT_EQ(take_log("may not have arrived"), 1U);
}

TEST_P(Failures, RequestsThatNobodyWillHearOfAreLogged)
{
    Node &node = add_node(no_datagrams), &peer = add_node();
    uct_ep_h ep = node.connect(peer);
    Request waiting([] { return UCS_ERR_NO_RESOURCE; });

    node.on_error = [](uct_ep_h failed) {
        uct_ep_pending_purge(failed, nullptr, nullptr);
        uct_ep_destroy(failed);
    };
    remove_node(peer);
    ASSERT_EQ(uct_ep_put_short(ep, "word", 4, 0, 0), UCS_ERR_NO_RESOURCE);
    ASSERT_OK(uct_ep_pending_add(ep, &waiting, 0));
    wait_for([&] { return !node.errors.empty(); });
    EXPECT_EQ(take_log("lost the peer"), 1U);
}

TEST_P(Failures, ALostPortOrDeviceFailsItsConnections)
{
    if (chime_soft_nic_announce == nullptr) {
        GTEST_SKIP() << "only the soft NIC loses its port on request";
    }
    size_t datagram_qps = 0;

    for (ibv_event_type event : {IBV_EVENT_PORT_ERR, IBV_EVENT_DEVICE_FATAL}) {
        Node &node = add_node(), &peer = add_node();
        uct_ep_h ep = node.connect(peer);
        Memory remote(peer, Bytes(8));

        datagram_qps += node.takes_datagrams() + peer.takes_datagrams();
        ASSERT_OK(
            retry([&] { return uct_ep_put_short(ep, "word", 4, remote.address(), remote.rkey); }));
        ASSERT_OK(flush(ep));
        chime_soft_nic_announce(event);
        wait_for([&] { return !node.errors.empty(); });
        EXPECT_EQ(node.errors, (decltype(node.errors){{ep, UCS_ERR_CONNECTION_RESET}}));
        EXPECT_EQ(try_short(ep, {0, Bytes(8)}), UCS_ERR_CONNECTION_RESET);
        EXPECT_GE(take_log(std::string("its QPs are lost: ") + ibv_event_type_str(event)), 1U);
    }

    /* Each interface that has a datagram QP reports its loss, once. */
    size_t reports = 0;

    wait_for([&] {
        reports += take_log("the datagram QP has failed: the device has lost it");
        return reports >= datagram_qps;
    });
    nodes.clear();
    take_log("its QPs are lost");
    EXPECT_EQ(reports, datagram_qps);
}

/*
 * Interfaces open and close, and call each other, at random. An endpoint to a live interface
 * never fails and delivers everything in order; one to a closed interface fails at most once.
 */
TEST_P(Failures, InterfacesComeAndGoAtRandom)
{
    struct Stream {
        Node *from, *to; /* null once closed */
        uct_ep_h ep;
        uint32_t sent = 0, received = 0;
    };
    std::mt19937 random(GTEST_FLAG_GET(random_seed));
    std::deque<Stream> streams;

    auto open = [&] {
        add_node().on_message = [&](uint8_t, void *data, size_t, unsigned) {
            uint32_t words[2];

            memcpy(words, data, sizeof(words));
            EXPECT_EQ(words[1], streams.at(words[0]).received++);
            return UCS_OK;
        };
    };
    auto check_errors = [&](const Node &node) {
        for (const Stream &stream : streams) {
            auto count = std::count_if(node.errors.begin(), node.errors.end(),
                                       [&](const auto &error) { return error.first == stream.ep; });

            EXPECT_TRUE(stream.from != &node || count <= (stream.to == nullptr ? 1 : 0));
        }
    };

    for (size_t step = 0; step < scaled(1200); ++step) {
        const unsigned choice = random() % 100;

        while (nodes.size() < 4) {
            open();
        }
        Node &node = *nodes[random() % nodes.size()], &other = *nodes[random() % nodes.size()];

        if (choice < 2) {
            check_errors(node);
            for (Stream &stream : streams) {
                stream.from = stream.from == &node ? nullptr : stream.from;
                stream.to = stream.to == &node ? nullptr : stream.to;
            }
            remove_node(node);
        } else if (choice < 12 || streams.empty()) {
            streams.push_back({&node, &other, node.connect(other.address(), random() % 2)});
        } else if (choice < 70) {
            const uint64_t index =
                streams.size() - 1 - random() % std::min<size_t>(streams.size(), 12);
            Stream &stream = streams[index];

            stream.sent +=
                stream.from != nullptr &&
                uct_ep_am_short(stream.ep, 0, index | uint64_t(stream.sent) << 32, nullptr, 0) == 0;
        } else {
            uct_worker_progress(node.worker);
            sched_yield();
        }
    }

    for (const Stream &stream : streams) {
        if (stream.from != nullptr && stream.to != nullptr) {
            wait_for([&] { return stream.received == stream.sent; });
        }
    }
    for (const auto &node : nodes) {
        check_errors(*node);
    }
    nodes.clear();
    /* A new interface may have the port of a closed one. */
    take_log("another interface listens");
    take_log("may not have arrived");
}
