/* SPDX-License-Identifier: BSD-3-Clause */
/* Peers on UD: datagrams, the move to a connection, and the QP budget. They hold under loss too. */
#include "../nic/datagram_qp.h"
#include "remote.h"

#include "softnic/softnic.h"

#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>
#include <ucs/config/global_opts.h>

extern "C" {
#include "link/ud/wire.h"
}

#include <chrono>
#include <csignal>
#include <set>
#include <thread>

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

namespace
{

const Settings no_qps = {{"MAX_QPS", "0"}};

Message numbered(size_t number, size_t most = 100)
{
    return {uint8_t(number % UCT_AM_ID_MAX), pattern(8 + number * 977 % (most - 7), number)};
}

ucs_status_t try_put(uct_ep_h ep, const Memory &target, uint64_t value)
{
    return uct_ep_put_short(ep, &value, sizeof(value), target.address(), target.rkey);
}

class Datagrams : public Transport
{
protected:
    Node &add(Settings settings = {})
    {
        settings.emplace("DATAGRAMS", "y");
        return add_node(settings);
    }

    void send(uct_ep_h ep, std::deque<Message> &sent, size_t most = 100)
    {
        sent.push_back(numbered(sent.size(), most));
        ASSERT_OK(retry([&] { return try_bcopy(ep, sent.back()); }));
    }

    void progress_for(Clock::duration duration)
    {
        const auto end = Clock::now() + duration;

        wait_for([&] {
            std::this_thread::sleep_for(1ms);
            return Clock::now() >= end;
        });
    }

    /* Only a connection's large buffers can be kept. */
    static void note_connection(Node &receiver, bool &connected)
    {
        receiver.on_message = [&](uint8_t id, void *data, size_t length, unsigned flags) {
            const auto *bytes = static_cast<uint8_t *>(data);

            receiver.inbox.push_back({id, Bytes(bytes, bytes + length)});
            connected |= (flags & UCT_CB_PARAM_FLAG_DESC) != 0;
            return UCS_OK;
        };
    }
};

INSTANTIATE_TEST_SUITE_P(, Datagrams, testing::ValuesIn(backends_to_test()),
                         testing::PrintToStringParamName());

TEST_P(Datagrams, PeersOnThemCostNoQpAndShareOneHandle)
{
    const int64_t handles = soft_counter("ahs_live"), pinned = soft_counter("pinned_bytes");
    Node &hub = add();

    EXPECT_LE(soft_counter("pinned_bytes") - pinned, 2 << 20);
    for (size_t i = 0; i < 4; ++i) {
        add();
    }
    const int64_t qps = soft_counter("qps_created");

    for (size_t i = 1; i < nodes.size(); ++i) {
        ASSERT_OK(send_and_flush(hub.connect(*nodes[i]), numbered(i, 8000)));
        ASSERT_OK(send_and_flush(nodes[i]->connect(hub), numbered(i)));
        wait_for_messages(*nodes[i], 1);
        wait_for_messages(hub, i);
        EXPECT_EQ(nodes[i]->inbox.back(), numbered(i, 8000));
        EXPECT_EQ(hub.inbox.back(), numbered(i));
    }
    EXPECT_EQ(soft_counter("qps_created"), qps);
    EXPECT_EQ(soft_counter("ahs_live"), handles < 0 ? handles : handles + 5);
    nodes.clear();
    EXPECT_EQ(soft_counter("ahs_live"), handles);
}

/* A tick or a loss may add a datagram, so it tries until there has been none. */
TEST_P(Datagrams, RepliesCarryTheAcknowledgements)
{
    Node &one = add(no_qps), &other = add(no_qps);
    uct_ep_h there = one.connect(other), back = other.connect(one);

    wait_for([&] {
        const int64_t before = soft_counter("sends");

        for (size_t i = 1; i <= 4; ++i) {
            EXPECT_EQ(retry([&] { return try_short(there, numbered(i)); }), UCS_OK);
            wait_for_messages(other, i);
            EXPECT_EQ(retry([&] { return try_short(back, numbered(i)); }), UCS_OK);
            wait_for_messages(one, i);
        }
        one.inbox.clear();
        other.inbox.clear();
        return before < 0 || soft_counter("sends") - before == 8;
    });
}

TEST_P(Datagrams, PeersThatAreSentManyMoveToAConnectionInOrder)
{
    for (size_t round = 0; round < scaled(4); ++round) {
        Node *node[] = {&add(), &add()};
        uct_ep_h ep[] = {node[0]->connect(*node[1]), node[1]->connect(*node[0])};
        std::deque<Message> sent[2];
        bool connected[] = {false, false};

        note_connection(*node[0], connected[0]);
        note_connection(*node[1], connected[1]);
        while (!connected[0] || !connected[1]) {
            ASSERT_LT(sent[0].size(), 100000U);
            send(ep[0], sent[0], 4000);
            send(ep[1], sent[1], 4000);
        }
        for (unsigned side : {0, 1}) {
            wait_for_messages(*node[1 - side], sent[side].size());
            EXPECT_EQ(node[1 - side]->inbox, sent[side]);
        }
        nodes.clear();
    }
}

/* Then the datagrams and the connection's messages wait for the same progress call. */
TEST_P(Datagrams, RmaMovesAPeerThatNeverCallsProgress)
{
    for (size_t round = 0; round < scaled(8); ++round) {
        Node &origin = add(), &target = add();
        uct_ep_h ep = origin.connect(target);
        std::deque<Message> sent;

        {
            Memory remote(target, Bytes(8));

            asleep = &target;
            while (sent.size() < 10) {
                send(ep, sent);
            }
            ASSERT_OK(retry([&] { return try_put(ep, remote, 7); }));
            while (sent.size() < 15) {
                send(ep, sent);
            }
            ASSERT_OK(flush(ep));
            EXPECT_EQ(remote.bytes[0], 7);
        }
        asleep = nullptr;
        wait_for_messages(target, sent.size());
        EXPECT_EQ(target.inbox, sent);
        nodes.clear();
    }
}

/* The datagrams come while the receiver is past them in its progress call, and the rest after. */
TEST_P(Datagrams, AConnectionsFirstMessageWaitsForThem)
{
    Node &receiver = add(), &sender = add(), &trigger = add();
    uct_ep_h ep = sender.connect(receiver), other = trigger.connect(receiver);
    Memory remote(receiver, Bytes(8));
    std::deque<Message> sent, got;
    bool triggered = false;

    /* The receiver polls the CQ of this connection, which the sender has yet to move to. */
    grow_ring(other, receiver);
    receiver.on_message = [&](uint8_t id, void *data, size_t length, unsigned) {
        const auto *bytes = static_cast<uint8_t *>(data);

        if (std::exchange(triggered, true)) {
            got.push_back({id, Bytes(bytes, bytes + length)});
            return UCS_OK;
        }
        asleep = &receiver;
        send(ep, sent);
        EXPECT_EQ(retry([&] { return try_put(ep, remote, 1); }), UCS_OK);
        send(ep, sent);
        EXPECT_EQ(flush(ep), UCS_OK);
        asleep = nullptr;
        return UCS_OK;
    };
    ASSERT_OK(retry([&] { return try_short(other, numbered(0)); }));
    wait_for([&] { return got.size() == 2; });
    EXPECT_EQ(got, sent);
}

TEST_P(Datagrams, AFlushOfThemEndsThoughThePeerMoves)
{
    Node &origin = add(), &target = add();
    uct_ep_h ep = origin.connect(target), twin = origin.connect(target);
    Memory remote(target, Bytes(8));
    Completion flushed;

    ASSERT_OK(retry([&] { return try_short(ep, numbered(1)); }));
    ASSERT_EQ(uct_ep_flush(ep, 0, &flushed), UCS_INPROGRESS);
    EXPECT_EQ(uct_iface_flush(origin.iface, 0, nullptr), UCS_INPROGRESS);
    ASSERT_OK(retry([&] { return try_put(twin, remote, 1); }));
    wait_for(flushed);
    ASSERT_OK(flushed.status);
    ASSERT_OK(flush(twin));
}

TEST_P(Datagrams, CancelEndsAFlushAndSparesTheMessage)
{
    Node &origin = add(), &target = add();
    uct_ep_h ep = origin.connect(target);
    Completion flushed;

    ASSERT_OK(retry([&] { return try_short(ep, numbered(1)); }));
    ASSERT_EQ(uct_ep_flush(ep, 0, &flushed), UCS_INPROGRESS);
    ASSERT_OK(flush(ep, UCT_FLUSH_FLAG_CANCEL));
    EXPECT_EQ(flushed.status, UCS_ERR_CANCELED);
    EXPECT_EQ(try_short(ep, numbered(2)), UCS_ERR_CANCELED);
    ASSERT_OK(send_and_flush(origin.connect(target), numbered(3)));
    wait_for_messages(target, 2);
    EXPECT_EQ(target.inbox, (std::deque<Message>{numbered(1), numbered(3)}));
}

TEST_P(Datagrams, TheLastOneArrivesWhileItsSenderSleeps)
{
    Node &sender = add(no_qps), &receiver = add();
    uct_ep_h ep = sender.connect(receiver);
    std::deque<Message> sent;

    while (sent.size() < scaled(120)) {
        send(ep, sent, 2000);
        asleep = &sender;
        wait_for_messages(receiver, sent.size());
        asleep = nullptr;
    }
    EXPECT_EQ(receiver.inbox, sent);
}

TEST_P(Datagrams, AComputingReceiverHoldsTheSenderBackAndIsNotDead)
{
    Node &sender = add({{"MAX_QPS", "0"}, {"CONNECT_TIMEOUT", "0.5s"}}), &receiver = add();
    uct_ep_h ep = sender.connect(receiver);
    std::deque<Message> sent;

    asleep = &receiver;
    send(ep, sent);
    while (flush(ep) == UCS_OK && try_short(ep, numbered(sent.size())) == UCS_OK) {
        sent.push_back(numbered(sent.size()));
        ASSERT_LE(sent.size(), CHIME_DATAGRAM_WINDOW);
    }
    progress_for(700ms);
    EXPECT_TRUE(receiver.inbox.empty());

    asleep = nullptr;
    send(ep, sent);
    wait_for_messages(receiver, sent.size());
    EXPECT_EQ(receiver.inbox, sent);
    EXPECT_TRUE(sender.errors.empty());
}

TEST_P(Datagrams, AStoppedPeerIsNotDeadButAKilledOneIs)
{
    Node &node = add({{"CONNECT_TIMEOUT", "2.5s"}});
    Remote stopped(node, GetParam().others), killed(node, GetParam().others, 2);
    uct_ep_h patient = node.connect(stopped.addresses[0]), lost = node.connect(killed.addresses[0]);
    uct_ep_h idle = node.connect(killed.addresses[1]);
    Completion flushed, checked;

    for (uct_ep_h ep : {patient, lost, idle}) {
        ASSERT_OK(send_and_flush(ep, numbered(1)));
    }
    wait_for_messages(node, 3);

    stopped.signal(SIGSTOP);
    killed.signal(SIGKILL);
    ASSERT_OK(try_short(patient, numbered(2)));
    ASSERT_EQ(uct_ep_flush(patient, 0, &flushed), UCS_INPROGRESS);
    ASSERT_EQ(uct_ep_check(lost, 0, &checked), UCS_INPROGRESS);
    progress_for(3s);
    wait_for([&] { return node.errors.size() == 2; });
    EXPECT_EQ(checked.status, UCS_ERR_CONNECTION_RESET);
    wait_for([&] { return take_log("whose host answers") == 1; });
    EXPECT_FALSE(flushed.done);

    stopped.signal(SIGCONT);
    wait_for(flushed);
    ASSERT_OK(flushed.status);
    wait_for_messages(node, 4);
    EXPECT_EQ(node.inbox.back(), numbered(2));
    EXPECT_EQ(std::set(node.errors.begin(), node.errors.end()),
              (std::set{std::pair{lost, UCS_ERR_CONNECTION_RESET},
                        std::pair{idle, UCS_ERR_CONNECTION_RESET}}));
}

Address with_datagram_qp_of(Address address, const Node &other)
{
    const Bytes others = other.address().iface;

    std::copy(others.end() - sizeof(uint32_t), others.end(),
              address.iface.end() - sizeof(uint32_t));
    return address;
}

TEST_P(Datagrams, ThoseThatGetNoAnswerGoOverAConnection)
{
    Node &node = add(), &peer = add(), &bystander = add();
    uct_ep_h ep = node.connect(with_datagram_qp_of(peer.address(), bystander));
    std::deque<Message> sent;
    Completion flushed;

    while (sent.size() < 3) {
        send(ep, sent, 4000);
    }
    ASSERT_EQ(uct_ep_flush(ep, 0, &flushed), UCS_INPROGRESS);
    asleep = &node;
    wait_for_messages(peer, sent.size());
    asleep = nullptr;
    while (sent.size() < 100) {
        send(ep, sent, 4000);
    }
    wait_for_messages(peer, sent.size());
    wait_for(flushed);
    ASSERT_OK(flushed.status);
    EXPECT_EQ(peer.inbox, sent);
    EXPECT_TRUE(node.errors.empty() && bystander.inbox.empty());
}

/* The peer's endpoint is made with a wrong QP, so the messages arrive and no acknowledgement does.
 */
TEST_P(Datagrams, ThoseThatHaveArrivedUnacknowledgedAreNotDoubled)
{
    Node &node = add(), &peer = add(), &bystander = add();
    uct_ep_h back = peer.connect(with_datagram_qp_of(node.address(), bystander));
    uct_ep_h ep = node.connect(peer);
    std::deque<Message> sent;

    ASSERT_OK(try_short(back, numbered(0)));
    while (sent.size() < 5) {
        send(ep, sent, 2000);
    }
    wait_for_messages(peer, sent.size());
    ASSERT_OK(flush(ep));
    send(ep, sent);
    wait_for([&] { return peer.inbox.back() == sent.back() && !node.inbox.empty(); });
    EXPECT_EQ(peer.inbox, sent);
}

TEST_P(Datagrams, APeerWithoutThemGetsAConnection)
{
    Node &with = add(), &without = add(no_datagrams);

    ASSERT_OK(send_and_flush(with.connect(without), numbered(1)));
    ASSERT_OK(send_and_flush(without.connect(with), numbered(2)));
    wait_for_messages(with, 1);
    wait_for_messages(without, 1);
}

TEST_P(Datagrams, APeerWhoseConnectionIsEvictedGoesBackToThem)
{
    Node &origin = add({{"MAX_QPS", "1"}}), &first = add(), &second = add();
    uct_ep_h ep = origin.connect(first);
    std::deque<Message> sent;

    grow_ring(ep, first);
    grow_ring(origin.connect(second), second);
    const int64_t qps = soft_counter("qps_created");

    while (sent.size() < 10) {
        send(ep, sent);
    }
    wait_for_messages(first, sent.size());
    EXPECT_EQ(first.inbox, sent);
    EXPECT_EQ(soft_counter("qps_created"), qps);
}

TEST_P(Datagrams, OptionalConnectionsLeaveAQuarterOfTheBudgetToRma)
{
    Node &hub = add({{"MAX_QPS", "4"}});
    bool connected[4] = {};
    uct_ep_h ep = nullptr;

    for (bool &is_connected : connected) {
        Node &spoke = add();
        std::deque<Message> sent;

        note_connection(spoke, is_connected);
        ep = hub.connect(spoke);
        while (!is_connected && sent.size() < (&is_connected == &connected[3] ? 300 : 100000)) {
            send(ep, sent, 4000);
        }
        wait_for_messages(spoke, sent.size());
    }
    EXPECT_TRUE(connected[0] && connected[1] && connected[2] && !connected[3]);

    Memory remote(*nodes.back(), Bytes(8));

    ASSERT_OK(retry([&] { return try_put(ep, remote, 1); }));
    ASSERT_OK(flush(ep));
}

/* The soft NIC shows the commands, and its kernel has no routes that would change them. */
TEST_P(Datagrams, QpsAndHandlesGetTheSameVector)
{
    using Vector = std::tuple<int, int, uint32_t>;
    static std::map<uint32_t, std::set<Vector>> seen;
    const Settings settings = {
        {"TRAFFIC_CLASS", "104"}, {"SERVICE_LEVEL", "5"}, {"FLOW_LABEL", "700"}};
    const chime_soft_nic_observer observer = {
        [](void *, const chime_soft_nic_command *command) {
            const uint32_t number = command->number & IB_USER_VERBS_CMD_COMMAND_MASK;
            const auto *ah = static_cast<const ib_uverbs_create_ah *>(command->core);
            const auto *qp = static_cast<const ib_uverbs_modify_qp *>(command->core);

            if (number == IB_USER_VERBS_CMD_CREATE_AH) {
                seen[number].emplace(ah->attr.grh.traffic_class, ah->attr.sl,
                                     ah->attr.grh.flow_label);
            } else if (number == IB_USER_VERBS_CMD_MODIFY_QP && (qp->attr_mask & IBV_QP_AV) != 0) {
                seen[number].emplace(qp->dest.traffic_class, qp->dest.sl, qp->dest.flow_label);
            }
        },
        nullptr, nullptr};

    if (chime_soft_nic_observe == nullptr) {
        GTEST_SKIP() << "only the soft NIC shows its commands";
    }
    seen.clear();
    chime_soft_nic_observe(&observer);
    Node &origin = add(settings), &target = add(settings);

    for (unsigned path : {0, 1}) {
        uct_ep_h ep = origin.connect(target.address(), path);

        ASSERT_OK(send_and_flush(ep, numbered(path)));
        grow_ring(ep, target);
    }
    chime_soft_nic_observe(nullptr);

    const std::set<Vector> wanted = {{104, 5, 700}, {104, 5, 701}};

    EXPECT_EQ(seen[IB_USER_VERBS_CMD_CREATE_AH], wanted);
    EXPECT_EQ(seen[IB_USER_VERBS_CMD_MODIFY_QP], wanted);
}

/* A plain UD QP that sends whatever it is given to an interface of the test. */
class Stray
{
public:
    explicit Stray(const Address &target)
    {
        ibv_device **devices = ibv_get_device_list(nullptr);
        ibv_qp_init_attr init = {};
        ibv_ah_attr vector = {};
        ibv_gid_entry entry = {};

        memcpy(&address, target.iface.data(), sizeof(address));
        context = ibv_open_device(devices[0]);
        ibv_free_device_list(devices);
        pd = ibv_alloc_pd(context);
        mr = ibv_reg_mr(pd, buffer, sizeof(buffer), 0);
        init.send_cq = init.recv_cq = cq = ibv_create_cq(context, 16, nullptr, nullptr, 0);
        init.cap = {4, 4, 1, 1, 0};
        init.qp_type = IBV_QPT_UD;
        init.sq_sig_all = 1;
        qp = ibv_create_qp(pd, &init);
        vector.port_num = 1;
        EXPECT_EQ(start_datagram_qp(0, qp), 0);

        memcpy(&vector.grh.dgid, &target.device[1], sizeof(vector.grh.dgid));
        while (vector.grh.sgid_index < UINT8_MAX &&
               (ibv_query_gid_ex(context, 1, vector.grh.sgid_index, &entry, 0) != 0 ||
                entry.gid_type != IBV_GID_TYPE_ROCE_V2 ||
                memcmp(entry.gid.raw, vector.grh.dgid.raw, sizeof(entry.gid.raw)) != 0)) {
            ++vector.grh.sgid_index;
        }
        vector.is_global = vector.grh.hop_limit = 1;
        ah = ibv_create_ah(pd, &vector);
    }

    ~Stray()
    {
        ibv_destroy_qp(qp);
        ibv_destroy_ah(ah);
        ibv_destroy_cq(cq);
        ibv_dereg_mr(mr);
        ibv_dealloc_pd(pd);
        ibv_close_device(context);
    }

    void send(const chime_datagram_header_t &header, uint32_t length)
    {
        ibv_sge sge = {reinterpret_cast<uintptr_t>(buffer), length, mr->lkey};
        ibv_send_wr wr = {}, *refused;
        ibv_wc wc;

        memcpy(buffer, &header, sizeof(header));
        wr.sg_list = &sge;
        wr.num_sge = length != 0 ? 1 : 0;
        wr.opcode = IBV_WR_SEND;
        wr.wr.ud = {ah, address.datagram_qp, CHIME_DATAGRAM_QKEY};
        ASSERT_EQ(ibv_post_send(qp, &wr, &refused), 0);
        while (ibv_poll_cq(cq, 1, &wc) == 0) {
            sched_yield();
        }
        ASSERT_EQ(wc.status, IBV_WC_SUCCESS);
    }

    chime_iface_address_t address = {};

private:
    char buffer[CHIME_DATAGRAM_SIZE] = {};
    ibv_context *context;
    ibv_pd *pd;
    ibv_mr *mr;
    ibv_cq *cq;
    ibv_qp *qp;
    ibv_ah *ah;
};

std::string summary;

ucs_log_func_rc_t take_summary(const char *, unsigned, const char *, ucs_log_level_t level,
                               const ucs_log_component_config_t *, const char *format, va_list args)
{
    char text[256];

    if (level != UCS_LOG_LEVEL_DIAG) {
        return UCS_LOG_FUNC_RC_CONTINUE;
    }
    vsnprintf(text, sizeof(text), format, args);
    summary += text;
    return UCS_LOG_FUNC_RC_STOP;
}

/* It counts exactly, so it needs a network that loses nothing. */
TEST_P(Datagrams, MalformedOnesAreDroppedAndCounted)
{
    using Header = chime_datagram_header_t;
    Node &node = add(), &peer = add();
    Stray stray(node.address());
    const uint32_t whole = sizeof(Header) + 8;
    const std::function<void(Header &)> damages[] = {
        [](Header &header) { header.target_token ^= 1U << 20; },
        [](Header &header) { header.source_id = 3; },
        [](Header &header) { header.source_epoch = 0; },
        [](Header &header) { header.kind = 0; },
        [](Header &header) { header.kind = CHIME_DATAGRAM_ACK; },
        [](Header &header) { header.id = CHIME_HANDLERS; },
        [](Header &header) { header.fragment = 1; },
        [](Header &header) { header.length = 9; },
        [](Header &header) { header.length = UINT16_MAX; },
        [](Header &header) { header.room = CHIME_DATAGRAM_WINDOW + 1; },
    };
    Header good = {};

    good.target_token = stray.address.token;
    good.source_id = 1U << 20;
    good.source_epoch = 1;
    good.kind = CHIME_DATAGRAM_DATA;
    good.length = 8;
    for (const auto &damage : damages) {
        Header header = good;

        damage(header);
        stray.send(header, whole);
    }
    for (uint32_t length : {0U, 1U, whole - 9, whole - 1, whole + 1, CHIME_DATAGRAM_SIZE}) {
        stray.send(good, length);
    }

    ASSERT_OK(send_and_flush(peer.connect(node), numbered(1)));
    wait_for_messages(node, 1);
    EXPECT_EQ(node.inbox, std::deque<Message>{numbered(1)});

    summary.clear();
    ucs_log_push_handler(take_summary);
    ASSERT_OK(ucs_global_opts_set_value("LOG_LEVEL", "diag"));
    remove_node(node);
    ASSERT_OK(ucs_global_opts_set_value("LOG_LEVEL", "warn"));
    ucs_log_pop_handler();
    EXPECT_NE(summary.find(" 16 malformed"), std::string::npos) << summary;
}

} // namespace
