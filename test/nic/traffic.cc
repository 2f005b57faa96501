/* SPDX-License-Identifier: BSD-3-Clause */
#include "traffic.h"

#include <algorithm>
#include <deque>
#include <random>

namespace
{

/*
 * Each end's region starts with constant random bytes. Then the sender has a slot for what each
 * request fetches, and the receiver one for each request's target and one for each receive.
 */
constexpr size_t SOURCE_SIZE = 64 << 10;
constexpr size_t SLOT_SIZE = 9 << 10; /* over two packets of the largest MTU */
constexpr size_t GUARD = 16;
constexpr size_t MAX_LENGTH = SLOT_SIZE - 3 * GUARD;
constexpr uint8_t POISON = 0xa5;
static_assert(SOURCE_SIZE + (SEND_DEPTH + RECV_DEPTH) * SLOT_SIZE <= Region::SIZE);

using Bytes = std::vector<uint8_t>;

uint8_t *pointer(uint64_t address)
{
    return reinterpret_cast<uint8_t *>(address);
}

Bytes bytes_of(uint64_t word)
{
    Bytes bytes(sizeof(word));

    chime_store64(bytes.data(), word);
    return bytes;
}

/* Bytes that must appear at an address, with none changed around them. */
struct Landing {
    uint64_t address = 0;
    Bytes bytes;

    void poison() const
    {
        memset(pointer(address - GUARD), POISON, bytes.size() + 2 * GUARD);
    }

    void check(const char *what, uint32_t request) const
    {
        auto intact = [](const uint8_t *guard) {
            return std::count(guard, guard + GUARD, POISON) == GUARD;
        };

        if (address != 0 &&
            !(std::equal(bytes.begin(), bytes.end(), pointer(address)) &&
              intact(pointer(address - GUARD)) && intact(pointer(address + bytes.size())))) {
            fail(format("request %u: wrong %s, of %zu bytes", request, what, bytes.size()));
        }
    }
};

struct Outstanding {
    uint32_t number;
    Request request;
    Landing fetched, target, received;
};

class Traffic
{
public:
    Traffic(Pair &given_pair, const TrafficPlan &given_plan,
            const std::function<void(const Step &)> &given_after)
        : pair(given_pair), plan(given_plan), after(given_after), random(plan.seed)
    {
        for (const Region &region : pair.regions) {
            std::generate_n(region.bytes, SOURCE_SIZE, std::ref(random));
        }
    }

    size_t run()
    {
        while (receives_used < plan.receives) {
            run_round();
        }
        return operations;
    }

private:
    unsigned between(unsigned least, unsigned most)
    {
        return least + random() % (most - least + 1);
    }

    bool one_in(unsigned times)
    {
        return random() % times == 0;
    }

    void done(const Step &step)
    {
        operations += step.requests.size() + step.buffers.size() + (step.kind == Step::ARM);
        if (after) {
            after(step);
        }
    }

    ibv_sge source(End end, uint32_t length)
    {
        return pair.regions[end].sge(between(0, SOURCE_SIZE - length), length);
    }

    ibv_sge slot(End end, unsigned index, unsigned skew, uint32_t length) const
    {
        return pair.regions[end].sge(SOURCE_SIZE + index * SLOT_SIZE + GUARD + skew, length);
    }

    ibv_sge receive_slot(uint32_t receive) const
    {
        return slot(RECEIVER, SEND_DEPTH + receive % RECV_DEPTH, receive % GUARD,
                    MAX_LENGTH + receive % 7);
    }

    unsigned draw_length(unsigned parts)
    {
        return between(1, (one_in(32) ? MAX_LENGTH : 400) / parts);
    }

    void draw_payload(Request &request)
    {
        request.is_inline = plan.max_inline != 0 && one_in(2);
        if (request.is_inline) {
            unsigned length = between(0, one_in(2) ? plan.max_inline : MIN(plan.max_inline, 32));

            request.word_count = between(0, MIN(length / sizeof(uint64_t), 2));
            request.sges.assign(length != 0, source(SENDER, length));
            return;
        }
        request.sges.resize(one_in(2) ? 1 : between(1, plan.caps.max_sge));
        for (ibv_sge &sge : request.sges) {
            sge = source(SENDER, draw_length(request.sges.size()));
        }
    }

    chime_opcode_t draw_opcode()
    {
        static const chime_opcode_t one_sided[] = {CHIME_WR_WRITE, CHIME_WR_WRITE, CHIME_WR_READ,
                                                   CHIME_WR_FETCH_ADD, CHIME_WR_COMPARE_SWAP};

        return one_in(3) ? one_sided[between(0, plan.caps.atomics ? 4 : 2)] : CHIME_WR_SEND;
    }

    Request draw(chime_opcode_t opcode, unsigned flags)
    {
        unsigned index = sends_posted % SEND_DEPTH;
        Request request;
        chime_wr_t &wr = request.wr;

        /* Fields that the opcode does not use hold noise. */
        wr = {opcode, flags, random(), uint32_t(random()), random(), random()};
        wr.flags |= one_in(4) ? CHIME_WR_SIGNAL : 0;
        wr.flags |= one_in(16) ? CHIME_WR_FENCE : 0;

        if (opcode == CHIME_WR_SEND || opcode == CHIME_WR_WRITE) {
            draw_payload(request);
        } else {
            unsigned length = opcode == CHIME_WR_READ ? draw_length(1) : sizeof(uint64_t);

            request.sges = {slot(SENDER, index, opcode == CHIME_WR_READ ? index % 8 : 0, length)};
        }

        if (opcode != CHIME_WR_SEND) {
            wr.rkey = pair.regions[RECEIVER].mr.rkey;
            wr.remote_address =
                opcode == CHIME_WR_READ
                    ? source(RECEIVER, request.length()).addr
                    : slot(RECEIVER, index, opcode == CHIME_WR_WRITE ? index % 16 : 0, 0).addr;
        }
        return request;
    }

    static bool takes_receive(const chime_wr_t &wr)
    {
        return wr.opcode == CHIME_WR_SEND;
    }

    /* Works out what the request must do, and prepares the memory for it. */
    Outstanding foresee(const Request &request)
    {
        const chime_wr_t &wr = request.wr;
        Outstanding out{++sends_posted, request, {}, {}, {}};
        uint64_t before = one_in(2) ? wr.compare : random();
        Bytes payload;

        for (const ibv_sge &sge : request.sges) {
            const uint8_t *from =
                pointer(wr.opcode == CHIME_WR_READ ? wr.remote_address : sge.addr);

            payload.insert(payload.end(), from, from + sge.length);
        }

        if (takes_receive(wr)) {
            out.received = {receive_slot(receives_used++).addr,
                            wr.opcode == CHIME_WR_SEND ? payload : Bytes()};
        }
        if (wr.opcode == CHIME_WR_WRITE) {
            out.target = {wr.remote_address, payload};
        } else if (wr.opcode == CHIME_WR_READ) {
            out.fetched = {request.sges[0].addr, payload};
        } else if (wr.opcode != CHIME_WR_SEND) {
            uint64_t swapped = before == wr.compare ? wr.operand : before;

            out.fetched = {request.sges[0].addr, bytes_of(before)};
            out.target = {
                wr.remote_address,
                bytes_of(wr.opcode == CHIME_WR_FETCH_ADD ? before + wr.operand : swapped)};
        }

        for (const Landing *landing : {&out.fetched, &out.target, &out.received}) {
            if (landing->address != 0) {
                landing->poison();
            }
        }
        if (out.fetched.address != 0 && out.target.address != 0) {
            chime_store64(pointer(wr.remote_address), before);
        }
        return out;
    }

    void supply_receives()
    {
        while (receives_posted < receives_used) {
            Step step{Step::RECEIVE, RECEIVER, {}, {}};
            unsigned room = plan.depths.recv_depth - (receives_posted - receives_done);

            step.buffers.resize(between(1, MIN(room, 24)));
            for (ibv_sge &buffer : step.buffers) {
                buffer = receive_slot(receives_posted++);
            }
            pair.receive(step.buffers);
            done(step);
        }
    }

    void add(const std::function<Request()> &draw_one, bool ends_chain)
    {
        Request request = draw_one();

        while (plan.allows && !plan.allows(request)) {
            request = draw_one();
        }
        request.wr.flags |= !ends_chain || one_in(4) ? CHIME_WR_MORE : 0;
        round.push_back(foresee(request));
        chain.push_back(request);

        if (ends_chain) {
            Step step{Step::SEND, SENDER, std::move(chain), {}};

            chain.clear();
            supply_receives();
            pair.send(step.requests);
            done(step);
        }
    }

    static void expect_kind(const Completion &completion, chime_cqe_kind_t kind)
    {
        if (completion.kind == CHIME_CQE_FAILED) {
            fail(format("a QP failed: %s (vendor status %#x)",
                        ibv_wc_status_str(completion.cqe.status), completion.cqe.vendor_status));
        }
        if (completion.kind != kind) {
            fail("a completion of the wrong kind");
        }
    }

    bool poll_sender()
    {
        for (const Completion &completion : pair.poll(SENDER)) {
            expect_kind(completion, CHIME_CQE_SENT);
            if (completion.sends_done <= sends_done || completion.sends_done > sends_posted) {
                fail(format("sends done went from %u to %u, with %u posted", sends_done,
                            completion.sends_done, sends_posted));
            }
            for (; sends_done < completion.sends_done; ++sends_done) {
                const Outstanding &send = round[sends_done + 1 - round.front().number];

                send.fetched.check("data fetched", send.number);
            }
        }
        return sends_done == sends_posted;
    }

    /* A receive's completion also vouches for the WRITEs and atomics before it. */
    bool poll_receiver()
    {
        for (const Completion &completion : pair.poll(RECEIVER)) {
            const chime_cqe_t &cqe = completion.cqe;

            expect_kind(completion, CHIME_CQE_RECEIVED);
            if (receives_done++ == receives_used) {
                fail("a receive completed that nothing was sent to");
            }
            for (; !takes_receive(round.front().request.wr); round.pop_front()) {
                round.front().target.check("data at the target", round.front().number);
            }

            const Outstanding &send = round.front();

            if (cqe.length != send.request.length()) {
                fail(format("request %u: received %u bytes for %u", send.number, cqe.length,
                            send.request.length()));
            }
            send.target.check("data at the target", send.number);
            send.received.check("data received", send.number);
            round.pop_front();
        }
        return receives_done == receives_used;
    }

    void run_round()
    {
        unsigned sends = between(1, one_in(4) ? 4 : 2 * plan.depths.send_depth);
        unsigned longest_chain = one_in(2) ? 4 : 24;
        bool arms = one_in(4);
        Step arming{Step::ARM, one_in(2) ? SENDER : RECEIVER, {}, {}};

        if (arms) {
            if (!pair.arm(arming.end)) {
                fail("an empty CQ could not be armed");
            }
            done(arming);
        }

        while (round.size() + 1 < MIN(sends, plan.depths.send_depth) &&
               receives_used - receives_done + 1 < plan.depths.recv_depth) {
            add([this] { return draw(draw_opcode(), 0); }, one_in(longest_chain / 2));
        }
        /* The last gives both ends a completion, and an armed one its event. */
        add([&] { return draw(CHIME_WR_SEND, CHIME_WR_SIGNAL); }, true);

        wait_until("the sends", [this] { return poll_sender(); });
        done({Step::DRAIN, SENDER, {}, {}});
        wait_until("the receives", [this] { return poll_receiver(); });
        done({Step::DRAIN, RECEIVER, {}, {}});

        if (arms) {
            std::optional<End> woken;

            wait_until("a CQ's event", [&] {
                woken = pair.take_event();
                return plan.extra_events ? woken == arming.end : woken.has_value();
            });
            if (woken != arming.end) {
                fail("the wrong CQ had an event");
            }
        }
    }

    Pair &pair;
    const TrafficPlan &plan;
    const std::function<void(const Step &)> &after;
    std::mt19937_64 random;

    std::deque<Outstanding> round;
    std::vector<Request> chain;
    uint32_t sends_posted = 0, sends_done = 0;
    uint32_t receives_posted = 0, receives_used = 0, receives_done = 0;
    size_t operations = 0;
};

} // namespace

std::string Step::describe() const
{
    static const char *const kinds[] = {"connect", "send", "receive", "arm", "drain"};
    static const char *const opcodes[] = {"SEND", "WRITE", "READ", "FETCH_ADD", "COMPARE_SWAP"};
    std::string text = format("%s, at the %s", kinds[kind], end == SENDER ? "sender" : "receiver");

    for (const Request &request : requests) {
        text += format("\n  %s, flags %#x, %u bytes ", opcodes[request.wr.opcode], request.wr.flags,
                       request.length());
        text += request.is_inline ? format("inline with %u words", request.word_count)
                                  : format("in %zu SGEs", request.sges.size());
    }
    if (kind == RECEIVE) {
        text += format(", %zu buffers", buffers.size());
    }
    return text;
}

TrafficPlan TrafficPlan::of(const BackendPair &pair, unsigned receives)
{
    const char *seed = getenv("CHIME_TEST_SEED");
    unsigned max_inline = pair.qps[SENDER]->max_inline;

    return {seed != nullptr ? strtoull(seed, nullptr, 0) : 1,
            receives,
            pair.nic->caps,
            pair.qp_attr,
            max_inline,
            soft_device().driver == RDMA_DRIVER_QEDR,
            {}};
}

size_t run_traffic(Pair &pair, const TrafficPlan &plan,
                   const std::function<void(const Step &)> &after)
{
    return Traffic(pair, plan, after).run();
}
