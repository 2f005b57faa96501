/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One interface and many peers. CHIME_TEST_PEERS sets how many. Lines that begin with "figure" are
 * for contrib/bench/scale: what was measured, its unit and its value, parted by tabs.
 */
#include "remote.h"

#include <chrono>
#include <csignal>
#include <list>
#include <malloc.h>
#include <thread>

static const size_t BUDGET = 64, PER_PROCESS = 128, KIB = 1024;
static const size_t SHORT = 8, LARGE = 8000;

/* contrib/bench/scale has callgrind count within it. */
extern "C" __attribute__((noinline)) void measured(const std::function<void()> &work)
{
    work();
}

static double seconds()
{
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
}

static void figure(const std::string &name, const char *unit, double value)
{
    printf("figure\t%s\t%s\t%g\n", name.c_str(), unit, value);
}

static Message stamped(uint32_t peer, uint32_t number, size_t length)
{
    Message message = {0, pattern(length, uint64_t(peer) << 32 | number)};

    memcpy(message.data.data(), &peer, sizeof(peer));
    return message;
}

struct Holdings {
    int64_t qps = soft_counter("qps_live");
    int64_t pinned = soft_counter("pinned_bytes");
    int64_t heap = int64_t(mallinfo2().uordblks + mallinfo2().hblkhd);
};

class Crowd : public Transport
{
protected:
    void gather(const Settings &settings)
    {
        const char *wanted = getenv("CHIME_TEST_PEERS");
        const int64_t pinned = soft_counter("pinned_bytes");

        peers = wanted != nullptr ? std::stoul(wanted) : 80;
        hub = &add_node(settings);
        hub->on_message = [this](uint8_t id, void *data, size_t length, unsigned) {
            const auto *bytes = static_cast<uint8_t *>(data);
            uint32_t peer;

            memcpy(&peer, data, sizeof(peer));
            EXPECT_EQ((Message{id, Bytes(bytes, bytes + length)}),
                      stamped(peer, echoed.at(peer)++, length));
            bytes_away -= length;
            return UCS_OK;
        };
        sent = echoed = std::vector<uint32_t>(peers);
        eps.reserve(peers);
        for (size_t left = peers; left > 0; left -= remotes.back().addresses.size()) {
            remotes.emplace_back(*hub, GetParam().others, std::min(left, PER_PROCESS));
        }
        pinned_at_start = soft_counter("pinned_bytes") - pinned;
        EXPECT_LE(pinned_at_start, 2 * KIB * KIB);
    }

    /* Makes the endpoints, and has one echo from each peer. */
    void greet(const std::string &route)
    {
        const Holdings before;
        const double start = seconds();

        for (const Remote &remote : remotes) {
            for (const Address &address : remote.addresses) {
                eps.push_back(hub->connect(address));
            }
        }
        unused_heap = double(Holdings().heap - before.heap) / double(peers);
        exchange(0, peers, 1, SHORT);

        const Holdings after;

        added_qps = after.qps - before.qps;
        added_pinned = after.pinned - before.pinned;
        figure(route + ": set-up", "ms", (seconds() - start) * 1e3);
        figure(route + ": QPs", "count", double(after.qps));
        figure(route + ": pinned at start", "KiB", double(pinned_at_start) / KIB);
        figure(route + ": pinned", "KiB", double(after.pinned) / KIB);
        figure(route + ": heap per peer", "bytes",
               double(after.heap - before.heap) / double(peers));
    }

    /* With each of the peers from `first` up to `end`. A length of 0 gives mixed ones. */
    void exchange(size_t first, size_t end, size_t messages, size_t length = 0)
    {
        for (size_t i = 0; i < messages; ++i) {
            std::vector<size_t> waiting;

            for (size_t peer = first; peer < end; ++peer) {
                if (!try_send(peer, length)) {
                    waiting.push_back(peer);
                }
            }
            for (size_t peer : waiting) {
                progress();
                wait_for([&] { return try_send(peer, length); });
            }
        }
        wait_for([&] { return bytes_away == 0; });
        wait_for([&] { return uct_iface_flush(hub->iface, 0, nullptr) == UCS_OK; });
        EXPECT_EQ(echoed, sent);
    }

    bool try_send(size_t peer, size_t length)
    {
        const size_t size = length != 0 ? length : 8 + (peer + sent[peer]) * 613 % 3000;
        const auto pack = [](void *destination, void *make) {
            Bytes bytes = (*static_cast<std::function<Message()> *>(make))().data;

            return pack_bytes(destination, &bytes);
        };
        std::function<Message()> make = [&] { return stamped(peer, sent[peer], size); };
        ssize_t result = size == SHORT ? try_short(eps[peer], stamped(peer, sent[peer], size))
                                       : uct_ep_am_bcopy(eps[peer], 0, pack, &make, 0);

        sent[peer] += result >= 0;
        EXPECT_TRUE(result >= 0 || result == UCS_ERR_NO_RESOURCE) << result;
        bytes_away += result >= 0 ? size : 0;
        return result != UCS_ERR_NO_RESOURCE;
    }

    void signal_all(int number)
    {
        for (Remote &remote : remotes) {
            remote.signal(number);
        }
    }

    void kill_all(const std::string &route, const std::function<void()> &meanwhile)
    {
        EXPECT_TRUE(hub->errors.empty());
        signal_all(SIGKILL);
        const double killed = seconds();

        meanwhile();
        wait_for([&] { return hub->errors.size() == peers; });
        figure(route + ": all known dead", "ms", (seconds() - killed) * 1e3);
    }

    size_t peers = 0, bytes_away = 0;
    Node *hub = nullptr;
    std::list<Remote> remotes;
    std::vector<uct_ep_h> eps;
    std::vector<uint32_t> sent, echoed;
    int64_t pinned_at_start = 0, added_qps = 0, added_pinned = 0;
    double unused_heap = 0;
};

INSTANTIATE_TEST_SUITE_P(, Crowd, testing::ValuesIn(backends_to_test()),
                         testing::PrintToStringParamName());

TEST_P(Crowd, OnDatagramsStaysWithinItsBudget)
{
    gather({{"DATAGRAMS", "y"}, {"MAX_QPS", std::to_string(BUDGET)}});
    greet("datagrams");
    EXPECT_EQ(added_qps, 0);
    EXPECT_EQ(added_pinned, 0);
    exchange(0, peers, 1);

    const Holdings on_ud;

    exchange(0, std::min(peers, 2 * BUDGET), 40);
    wait_for([&] { return on_ud.qps < 0 || Holdings().qps > on_ud.qps; });
    exchange(0, peers, 2);
    EXPECT_LE(Holdings().qps - on_ud.qps, int64_t(BUDGET));
    figure("datagrams: QPs once busy", "count", double(Holdings().qps));

    kill_all("datagrams", [&] {
        for (uct_ep_h ep : eps) {
            uct_ep_check(ep, 0, nullptr);
        }
    });
}

TEST_P(Crowd, OnConnectionsIsSmallWithSmallRings)
{
    gather(no_datagrams);
    const Holdings before;

    greet("connections");
    EXPECT_LE(unused_heap, 256);
    EXPECT_EQ(added_qps, before.qps < 0 ? 0 : int64_t(peers));
    /* A vendor's provider sizes its rings as it likes. */
    if (GetParam().first == "direct" && getpagesize() == 4 * KIB) {
        EXPECT_LE(added_pinned, int64_t(peers * 64 * KIB));
    }
    exchange(0, peers, 3);
    kill_all("connections", [] {});
}

TEST_P(Crowd, IsReadAndWrittenThroughAFewQps)
{
    const size_t budget = getenv("CHIME_TEST_PEERS") != nullptr ? BUDGET : 8;
    std::vector<Remote::Word> words;

    gather({{"DATAGRAMS", "n"}, {"MAX_QPS", std::to_string(budget)}});
    const Holdings before;
    const double start = seconds();
    int64_t most_qps = 0, most_pinned = 0;

    for (const Remote &remote : remotes) {
        words.insert(words.end(), remote.words.begin(), remote.words.end());
        for (const Address &address : remote.addresses) {
            eps.push_back(hub->connect(address));
        }
    }
    /* All peers at once, through the pending queues. */
    const auto with_each = [&](const std::function<ucs_status_t(size_t)> &operation) {
        std::list<Request> requests;

        for (size_t peer = 0; peer < peers; ++peer) {
            Request &request = requests.emplace_back([&, peer] { return operation(peer); });

            while (request.body() == UCS_ERR_NO_RESOURCE &&
                   uct_ep_pending_add(eps[peer], &request, 0) != UCS_OK) {
            }
        }
        wait_for([&] {
            most_qps = std::max(most_qps, soft_counter("qps_live") - before.qps);
            most_pinned = std::max(most_pinned, soft_counter("pinned_bytes") - before.pinned);
            return uct_iface_flush(hub->iface, 0, nullptr) == UCS_OK;
        });
    };
    std::vector<Bytes> got(peers);

    with_each([&](size_t peer) {
        return uct_ep_put_short(eps[peer], pattern(8, peer).data(), 8, words[peer].address,
                                words[peer].rkey);
    });
    with_each([&](size_t peer) {
        return std::min(UCS_OK, uct_ep_get_bcopy(eps[peer], unpack_bytes, &got[peer], 8,
                                                 words[peer].address, words[peer].rkey, nullptr));
    });
    for (size_t peer = 0; peer < peers; ++peer) {
        ASSERT_EQ(got[peer], pattern(8, peer));
    }
    EXPECT_TRUE(hub->errors.empty());
    /* A driver that gives out a number again too soon is asked for one more, for a moment. */
    EXPECT_LE(most_qps, int64_t(budget) + 1);
    EXPECT_LE(most_pinned, int64_t(budget * 64 * KIB + 2 * KIB * KIB));
    figure("cached: a put and a get to each", "ms", (seconds() - start) * 1e3);
    figure("cached: QPs", "count", double(most_qps));
    figure("cached: pinned", "KiB", double(most_pinned) / KIB);
}

/* An error completes every WQE and every receive, and here nobody polls meanwhile. */
TEST_P(Crowd, KilledAtOnceOverflowsNoCq)
{
    const uint64_t word = 0;

    gather(no_datagrams);
    greet("killed");
    signal_all(SIGSTOP);
    for (uct_ep_h ep : eps) {
        while (uct_ep_put_short(ep, &word, sizeof(word), 0, 0) == UCS_OK) {
        }
    }

    testing::internal::CaptureStderr();
    kill_all("killed", [] {
        for (int64_t cqes = -2; cqes != soft_counter("cqes");) {
            cqes = soft_counter("cqes");
            std::this_thread::sleep_for(std::chrono::milliseconds(200));
        }
    });
    EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
    EXPECT_EQ(take_log("may not have arrived"), peers);
}

/* The budget has large buffers for three peers, so later ones get those of earlier ones. */
TEST_P(Crowd, TakesTurnsAtBeingBusy)
{
    const size_t turn = getenv("CHIME_TEST_PEERS") != nullptr ? 1000 : 0;
    std::vector<double> times;

    gather(turn != 0 ? no_datagrams : Settings{{"DATAGRAMS", "n"}, {"RX_BUDGET", "1600k"}});
    greet("turns");
    const Holdings at_first;

    for (size_t peer = 0; peer < peers; ++peer) {
        const double start = seconds();

        exchange(peer, peer + 1, turn, LARGE);
        times.push_back(seconds() - start);
        /* In small buffers, the echo would take eight receives. */
        wait_for([&] {
            const int64_t before = soft_counter("receives");

            exchange(peer, peer + 1, 1, LARGE);
            return soft_counter("receives") - before == 1;
        });
    }
    EXPECT_LE(Holdings().pinned - at_first.pinned,
              int64_t((turn != 0 ? 16 + 8 : 2 + 1) * KIB * KIB));

    const auto tenth = std::ptrdiff_t(peers / 10 + 1);
    const auto per_echo = [&](std::vector<double> some) {
        std::sort(some.begin(), some.end());
        return some[some.size() / 2] * 1e6 / double(turn);
    };
    figure("turns: an echo, first tenth", "us", per_echo({times.begin(), times.begin() + tenth}));
    figure("turns: an echo, last tenth", "us", per_echo({times.end() - tenth, times.end()}));
}

/* Prints how many calls or messages each measured() has. */
TEST_P(Crowd, LeavesOneBusyPeerAlone)
{
    const size_t count = 4096, window = 16, polls_until_cold = 70000;
    const Message message = {1, Bytes(8)};

    gather(no_datagrams);
    greet("busy");

    Node &busy = add_node(no_datagrams);
    uct_ep_h ep = hub->connect(busy);
    const auto idle = [&](size_t calls) {
        for (size_t i = 0; i < calls; ++i) {
            uct_worker_progress(hub->worker);
        }
    };

    grow_ring(ep, busy);
    const int64_t cqs = soft_counter("cqs_live"), armings = soft_counter("cq_doorbells");

    /* The event thread may have armed some already, and a completion undoes that. */
    exchange(0, peers, 1);
    idle(polls_until_cold);
    if (GetParam().first == "direct" && cqs > 2) {
        EXPECT_GE(soft_counter("cq_doorbells") - armings, cqs - 2) << "idle CQs are still polled";
    }
    measured([&] { idle(count); });
    printf("measured\tan idle progress call\t%zu\n", count);

    const auto stream = [&](size_t messages) {
        for (size_t i = 0; i < messages; i += window) {
            for (size_t j = 0; j < window; ++j) {
                ASSERT_OK(retry([&] { return try_short(ep, message); }));
            }
            wait_for_messages(busy, window);
            EXPECT_EQ(busy.inbox, std::deque<Message>(window, message));
            busy.inbox.clear();
        }
    };

    /* The CQ that stayed polled cools in turn, if it is not the busy peer's. */
    stream(window);
    for (size_t calls = 0; calls < polls_until_cold; calls += count) {
        idle(count);
        stream(window);
    }
    measured([&] { stream(count); });
    printf("measured\ta message to a busy peer\t%zu\n", count);

    exchange(0, peers, 1);
}
