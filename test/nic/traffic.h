/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Seeded random traffic over a Pair, with every completion and every moved byte checked.
 *
 * It goes in rounds: perhaps an arming, then receives and sends, then polling until all the sends
 * are complete. So what is posted depends on the seed alone, not on when the NIC does its work.
 */
#ifndef CHIME_TEST_NIC_TRAFFIC_H
#define CHIME_TEST_NIC_TRAFFIC_H

#include "pair.h"

struct Step {
    enum Kind {
        CONNECT, /* and all the set-up before it */
        SEND,
        RECEIVE,
        ARM,
        DRAIN, /* polling, until nothing of the round is outstanding at this end */
    };

    Kind kind;
    End end;
    std::vector<Request> requests; /* SEND: a chain */
    std::vector<ibv_sge> buffers;  /* RECEIVE */

    std::string describe() const;
};

struct TrafficPlan {
    uint64_t seed;
    unsigned receives; /* goes on until this many are complete; there are more sends than that */
    chime_nic_caps_t caps;
    chime_qp_attr_t depths;
    unsigned max_inline;
    bool extra_events; /* on qedr a poll repeats the arming until the event has been read */

    /* May be empty. Takes each request as it is drawn, and returns false to have another. */
    std::function<bool(const Request &)> allows;

    /* All that this back end can do. CHIME_TEST_SEED gives the seed, which is otherwise 1. */
    static TrafficPlan of(const BackendPair &pair, unsigned receives);
};

/* Calls `after` when each step has been done. Returns the number of posts and armings. */
size_t run_traffic(Pair &pair, const TrafficPlan &plan,
                   const std::function<void(const Step &)> &after = {});

#endif
