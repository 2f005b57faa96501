/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How src/link connects, closes by agreement and reopens, as a model for spin. Each step names the
 * C function that it stands for. test/cases/spin.sh has the scenarios, and sets:
 *
 *   PAIR, RING or THIRD_PARTY: who sends to whom
 *   QPS            how many QPs each node may have
 *   UPSETS         how often in all a timer fires early, or a connection is evicted for no need
 *   CRASH          any one node may die at any step, alone or with its host
 *   BROKEN_...     a fault that the search must find
 *
 * Messages must arrive once and in order, and only a dead peer may fail. Every run must end, with
 * all delivered or the survivors told. Retries would hide a deadlock, so any cycle is an error too:
 * there is no progress label. Apart from upsets, a timer fires only when nothing else can move.
 *
 * Left out: UD, optional and auxiliary connections, credits, RMA, GOODBYE, QPs that nodes share,
 * network faults, and the QP that a liveness check takes on iWARP.
 */

/* Node a sends LOAD(a, b) messages to node b, each at any time. */
#if defined(PAIR)
#define NODES      2
#define LOAD(a, b) (2 * (a != b))
#elif defined(RING) /* every QP can be in a request that waits for another */
#define NODES      3
#define LOAD(a, b) ((a + 1) % 3 == b)
#elif defined(THIRD_PARTY) /* 0 and 1 connect to each other, while a connection to 2 holds a QP */
#define NODES      3
#define LOAD(a, b) (a != b && a != 2)
#endif

#define NONE  255
#define CONNS (NODES * QPS)

/* Records. Any smaller value is the number of a message. */
#define HELLO 100
#define CLOSE 101

mtype = {
    IDLE, CONNECTING, ON_RC, CLOSING, FAILED,                    /* a peer */
    NO_REQUEST, STARVED, ATTEMPTING, PAUSED,                     /* its request in the CM */
    FREE, CALLING, HELD, ACCEPTED, REJECTED, HANDED, DESTROYED,  /* a connection, to the CM */
    UNCLAIMED, GREETING, OPEN, ENDED                             /* and to the link */
};

typedef Peer {
    mtype state = IDLE;
    byte conn = NONE;
    byte accepted, posted, received; /* messages; the backlog is from posted to accepted */
    bool has_requested, awaits_replies;
    bool request_event, answer_event; /* on their way to the CM, and to the link */
    mtype request = NO_REQUEST;       /* the CM's slot: this, and the next */
    byte slot = NONE
};

typedef Conn {
    mtype cm = FREE;
    mtype state = UNCLAIMED;
    byte to;         /* the node */
    byte far = NONE; /* the connection's other end, until that is destroyed */
    bool is_callee, abandoned, is_evicted, was_greeting, sent_close, said_close
};

Peer peers[NODES * NODES];
Conn conns[CONNS];
chan sq[CONNS] = [5] of { byte }; /* posted, and not yet placed */
chan cq[CONNS] = [5] of { byte }; /* placed, and not yet polled */
byte dead = NONE;
bool host_is_dead; /* so no kernel disconnects for it */
byte upsets;

/* Scratch within one step. */
hidden byte i, j, found, record;

#define PEER(a, b) peers[(a) * NODES + (b)]
#define NODE(c)    ((c) / QPS)
#define C          conns[c]
#define OURS(c)    PEER(NODE(c), conns[c].to)
#define THEIRS(c)  PEER(conns[c].to, NODE(c))

#define HAS_QP(n) (conns[(n) * QPS].cm == FREE || conns[(n) * QPS + QPS - 1].cm == FREE)
#if QPS > 2 || CONNS > 4
#error "HAS_QP and CALLS look at no more"
#endif

/* Of two requests that cross, the one from the lower node goes through: loses_crossing() */
#ifdef BROKEN_NO_TIE_BREAK
#define LOSES(c) false
#else
#define LOSES(c) (THEIRS(c).request == ATTEMPTING && conns[c].to < NODE(c))
#endif

/* A held request that lacks only a QP: find_obstacle(). CALLS counts them: chime_accept_serve() */
#define IS_DUE(c)   (conns[c].cm == HELD && !LOSES(c) && THEIRS(c).slot == NONE)
#define CALL(c, n)  ((c) < CONNS && conns[(c) % CONNS].to == (n) && IS_DUE((c) % CONNS))
#define CALLS(n)    (CALL(0, n) + CALL(1, n) + CALL(2, n) + CALL(3, n))
#define STARVES(n, b) ((b) < NODES && PEER(n, (b) % NODES).request == STARVED)
#define WANTED(n)   (CALLS(n) + STARVES(n, 0) + STARVES(n, 1) + STARVES(n, 2))
#define LEAVES(c)   (conns[c].is_evicted || conns[c].cm == DESTROYED)
#define LEAVING(n)  (LEAVES((n) * QPS) + (QPS > 1 && LEAVES((n) * QPS + QPS - 1)))

/* chime_qp_cache_take() */
inline take_qp(node, other)
{
    found = (conns[node * QPS].cm == FREE -> node * QPS : node * QPS + QPS - 1);
    conns[found].to = other
}

/* The QP's destruction in chime_cm_tear_down(). What it has not placed is lost. */
inline disconnect(c)
{
    do
    :: sq[c] ? _
    :: empty(sq[c]) -> break
    od;
    if
    :: C.far != NONE -> conns[C.far].far = NONE; C.far = NONE
    :: else
    fi
}

/* chime_cm_release() */
inline release(c)
{
    C.cm = FREE; C.state = UNCLAIMED; C.to = 0;
    C.is_callee = false; C.abandoned = false; C.is_evicted = false;
    C.was_greeting = false; C.sent_close = false; C.said_close = false
}

inline begin_connecting(p)
{
    p.state = CONNECTING;
    if
    :: p.conn == NONE && !p.has_requested -> p.has_requested = true; p.request_event = true
    :: else
    fi
}

/* chime_peer_fail() */
inline fail(p, other)
{
    assert(dead == other);
    p.state = FAILED;
    if
    :: p.conn != NONE -> conns[p.conn].state = ENDED
    :: else
    fi
}

/* chime_conn_end(), then chime_peer_notice_end() with chime_rc_ended_cleanly() */
inline end_conn(c)
{
    C.was_greeting = C.state == GREETING;
    C.state = ENDED;
    if
    :: C.sent_close || C.was_greeting -> OURS(c).state = CLOSING
    :: else -> fail(OURS(c), C.to)
    fi
}

/* chime_peer_lose_conn() and end_closing() */
inline lose_conn(p)
{
    p.conn = NONE;
    p.awaits_replies = p.posted != 0;
    if
    :: p.state == FAILED
#ifndef BROKEN_NO_REOPENING
    :: p.state != FAILED && p.posted != p.accepted -> begin_connecting(p)
#endif
    :: else -> p.state = IDLE
    fi
}

/* What a node does about one peer. */
#define P PEER(me, you)
proctype peer(byte me, you)
{
end:
    do
    :: d_step { /* chime_peer_send(), or the fast path */
        dead != me && P.accepted < LOAD(me, you) && P.state != FAILED ->
        if
        :: P.state == ON_RC -> sq[P.conn] ! P.posted; P.posted++
        :: P.state == IDLE -> begin_connecting(P)
        :: else
        fi;
        P.accepted++
    }
    :: d_step { /* chime_connect_begin(): claim_slot() drops it if there is a connection */
        dead != me && P.request_event ->
        P.request_event = false;
        if
        :: P.slot == NONE && P.request == NO_REQUEST -> P.request = STARVED
        :: else
        fi
    }
    :: d_step { /* chime_connect_feed_starved(), after those held, in serve_waiting() */
        dead != me && P.request == STARVED && HAS_QP(me) && CALLS(me) == 0 ->
        take_qp(me, you);
        conns[found].cm = CALLING;
        P.request = ATTEMPTING
    }
    :: d_step { /* chime_connect_tick(), early */
        dead != me && P.request == PAUSED && upsets < UPSETS -> upsets++; P.request = STARVED
    }
    :: d_step { /* take_result() */
        dead != me && P.answer_event ->
        P.answer_event = false;
        if
        :: P.has_requested -> P.has_requested = false; fail(P, you)
        :: else
        fi
    }
    od
}

/* A QP's life. While it connects, the listener's steps for that request are here too. */
#define LIVES (dead != NODE(c))
proctype connection(byte c)
{
end:
    do
    /* The callee's CM thread. */
    :: d_step { /* chime_accept_hold() */
        C.cm == CALLING && dead != C.to -> C.cm = HELD
    }
    :: d_step { /* serve(): LATER at once */
        C.cm == HELD && dead != C.to && LOSES(c) -> C.cm = REJECTED
    }
    :: d_step { /* serve(): LATER or BUSY, at an early deadline */
        C.cm == HELD && dead != C.to && upsets < UPSETS -> upsets++; C.cm = REJECTED
    }
    :: d_step { /* accept_call(). As on iWARP, end_attempt() keeps a QP until its answer. */
        dead != C.to && IS_DUE(c) && HAS_QP(C.to) ->
        for (i : C.to * QPS .. C.to * QPS + QPS - 1) {
            conns[i].abandoned = conns[i].abandoned || (conns[i].to == NODE(c) &&
                conns[i].cm != FREE && conns[i].cm != DESTROYED)
        }
        take_qp(C.to, NODE(c));
        conns[found].cm = HANDED; conns[found].is_callee = true; conns[found].far = c;
        THEIRS(c).slot = found; THEIRS(c).request = NO_REQUEST;
        C.cm = ACCEPTED; C.far = found
    }

    /* Its own CM thread. */
    :: d_step { /* hand_over() */
        LIVES && C.cm == ACCEPTED && !C.abandoned ->
        assert(OURS(c).slot == NONE);
        C.cm = HANDED; OURS(c).slot = c; OURS(c).request = NO_REQUEST
    }
    :: d_step { /* rejected() and chime_connect_retry(); refused() or time_out(); or abandoned */
        LIVES && (C.cm == REJECTED || (C.cm == ACCEPTED && C.abandoned) ||
                  ((C.cm == CALLING || C.cm == HELD) && dead == C.to)) ->
        if
        :: C.abandoned
        :: !C.abandoned && C.cm == REJECTED -> OURS(c).request = PAUSED
        :: else -> OURS(c).request = NO_REQUEST; OURS(c).answer_event = true
        fi;
        disconnect(c);
        release(c)
    }
#ifndef BROKEN_NO_EVICTION
    :: d_step { /* chime_qp_cache_want(), with any victim */
        LIVES && C.cm == HANDED && !HAS_QP(NODE(c)) && !C.is_evicted &&
        WANTED(NODE(c)) > LEAVING(NODE(c)) -> C.is_evicted = true
    }
#endif
    :: d_step { /* chime_qp_cache_sweep(), or another link's want */
        LIVES && C.cm == HANDED && !C.is_evicted && upsets < UPSETS -> upsets++; C.is_evicted = true
    }
    :: d_step { /* destroy(), which is queued behind any request */
        LIVES && C.cm == HANDED && C.state == ENDED && !OURS(c).request_event ->
        OURS(c).slot = NONE; C.cm = DESTROYED; disconnect(c)
    }

    /* The devices. */
    :: d_step {
        LIVES && nempty(sq[c]) && C.far != NONE && dead != C.to ->
        sq[c] ? record; cq[C.far] ! record
    }

    /* The link's owner: the worker, or the event thread. */
    :: d_step { /* adopt(). A completion lets it overtake the last connection's retire(). */
        LIVES && C.cm == HANDED && C.state == UNCLAIMED &&
        (len(cq[c]) != 0 || (OURS(c).conn == NONE && !OURS(c).answer_event)) ->
        if
        :: OURS(c).conn != NONE -> assert(conns[OURS(c).conn].state == ENDED); lose_conn(OURS(c))
        :: else
        fi;
        OURS(c).conn = c;
        OURS(c).has_requested = false;
        if
        :: OURS(c).state == FAILED -> C.state = ENDED /* the code gives it to a new peer */
        :: OURS(c).state != FAILED && C.is_callee -> OURS(c).state = CONNECTING; C.state = GREETING
        :: else -> OURS(c).state = CONNECTING; C.state = OPEN; sq[c] ! HELLO
        fi
    }
    :: d_step { /* chime_progress_detour() and receive_record() */
        LIVES && C.state != UNCLAIMED && nempty(cq[c]) ->
        cq[c] ? record;
        C.state = (C.state == GREETING -> OPEN : C.state);
        if
        :: record == HELLO
        :: record == CLOSE -> C.said_close = true
        :: else -> assert(record == OURS(c).received); OURS(c).received++
        fi
    }
    :: d_step { /* move_to_rc() */
        LIVES && C.state == OPEN && OURS(c).state == CONNECTING ->
        do
        :: OURS(c).posted < OURS(c).accepted -> sq[c] ! OURS(c).posted; OURS(c).posted++
        :: else -> break
        od;
        OURS(c).state = ON_RC
    }
    :: d_step { /* close_if_asked() */
#ifdef BROKEN_NO_FIRST_USE
        LIVES && C.state == OPEN && OURS(c).state != CLOSING &&
#else
        LIVES && C.state == OPEN && OURS(c).state == ON_RC &&
#endif
        (C.is_evicted || C.said_close) -> OURS(c).state = CLOSING
    }
    :: d_step { /* chime_rc_close(): CLOSE goes once all before it is placed */
        LIVES && C.state == OPEN && OURS(c).state == CLOSING && !C.sent_close && empty(sq[c]) ->
        sq[c] ! CLOSE; C.sent_close = true
    }
    :: d_step { /* chime_rc_close(): the end */
#ifndef BROKEN_NO_AGREEMENT
        C.said_close &&
#endif
        LIVES && C.state == OPEN && C.sent_close && empty(sq[c]) -> end_conn(c)
    }
    :: d_step { /* end_broken() after a disconnect, or chime_progress_failed() */
        LIVES && (C.state == GREETING || C.state == OPEN) && empty(cq[c]) &&
        (C.far == NONE || (dead == C.to && (!host_is_dead || len(sq[c]) != 0))) -> end_conn(c)
    }
    :: d_step { /* retire() */
        LIVES && C.cm == DESTROYED && empty(cq[c]) ->
        if
        :: OURS(c).conn == c -> lose_conn(OURS(c))
        :: else
        fi;
        release(c)
    }
    od
}

/* is_unheard(). A connection that is in use is checked by its user: chime_peer_check(). */
#ifdef BROKEN_NO_LIVENESS_CHECK
#define IS_CHECKED(p) (p.state == ON_RC)
#else
#define IS_CHECKED(p) (p.state == ON_RC || p.state == CLOSING || \
                       (p.state == IDLE && p.awaits_replies) || \
                       (p.conn != NONE && conns[p.conn].state == GREETING))
#endif

#define DEADLINE(c) d_step { \
    c < CONNS && conns[c % CONNS].cm == HELD && conns[c % CONNS].to != dead -> \
    conns[c % CONNS].cm = REJECTED }
#define RETRY(a, b) d_step { \
    a < NODES && b < NODES && a != dead && PEER(a % NODES, b % NODES).request == PAUSED -> \
    PEER(a % NODES, b % NODES).request = STARVED }
#define CHECK(n) d_step { \
    n < NODES && dead != NONE && n != dead && IS_CHECKED(PEER(n % NODES, dead)) -> \
    fail(PEER(n % NODES, dead), dead) }

inline check_outcome()
{
    for (i : 0 .. NODES - 1) {
        for (j : 0 .. NODES - 1) {
            if
            :: i == dead
            :: j == dead && i != dead ->
                assert(PEER(i, j).state == FAILED || (PEER(i, j).state == IDLE && LOAD(i, j) == 0))
            :: else ->
                assert(PEER(j, i).received == LOAD(i, j));
                assert(PEER(i, j).state == IDLE || PEER(i, j).state == ON_RC)
            fi
        }
    }
    /* No QP has leaked. */
    for (i : 0 .. CONNS - 1) {
        assert(NODE(i) == dead || conns[i].cm == FREE || OURS(i).conn == i)
    }
}

init
{
    atomic {
        byte n;

        for (n : 0 .. NODES * NODES - 1) {
            if
            :: n / NODES != n % NODES -> run peer(n / NODES, n % NODES)
            :: else
            fi
        }
        for (n : 0 .. CONNS - 1) {
            run connection(n)
        }
    }
    do
#ifdef CRASH
    :: atomic {
        dead == NONE ->
        if
        :: dead = 0
        :: dead = 1
        :: dead = NODES - 1
        fi;
        if
        :: host_is_dead = true
        :: skip
        fi
    }
#endif
    :: atomic {
        timeout ->
        if
        :: CHECK(0) :: CHECK(1) :: CHECK(2) /* chime_peers_check() */
        :: else ->
            if
            :: DEADLINE(0) :: DEADLINE(1) :: DEADLINE(2) :: DEADLINE(3) /* serve() */
            :: RETRY(0, 1) :: RETRY(0, 2) :: RETRY(1, 0) /* chime_connect_tick() */
            :: RETRY(1, 2) :: RETRY(2, 0) :: RETRY(2, 1)
            :: else -> d_step { check_outcome(); skip }; break
            fi
        fi
    }
    od
}
