/* SPDX-License-Identifier: BSD-3-Clause */
/* Two connected QPs of one context, each with a CQ, driven by a back end or by a provider. */
#ifndef CHIME_TEST_NIC_PAIR_H
#define CHIME_TEST_NIC_PAIR_H

#include "rig.h"

#include <memory>
#include <optional>

enum End {
    SENDER,
    RECEIVER,
};
constexpr End ENDS[] = {SENDER, RECEIVER};

/* The depths that the protocol asks for. */
constexpr unsigned SEND_DEPTH = 128;
constexpr unsigned RECV_DEPTH = 64;
constexpr unsigned CQ_ENTRIES = 256;

struct Request {
    chime_wr_t wr{};
    std::vector<ibv_sge> sges; /* inline data has one, or none if it is empty */
    bool is_inline = false;
    unsigned word_count = 0; /* of inline data, given to a back end in registers */

    uint32_t length() const;
};

struct Completion {
    chime_cqe_kind_t kind;
    uint32_t sends_done;
    chime_cqe_t cqe; /* from a provider, without the QP */
};

/* One end's registered memory. It has the same address in every Pair of a process. */
struct Region {
    static constexpr size_t SIZE = 2 << 20;

    uint8_t *bytes;
    chime_mr_t mr;

    ibv_sge sge(size_t offset, uint32_t length) const;
};

class Pair
{
public:
    Pair();
    Pair(const Pair &) = delete;
    virtual ~Pair() = default;

    /* `edit_attr` may change what rdma_cm gives for each change of state. */
    void connect(const std::function<void(ibv_qp_attr &)> &edit_attr = {});

    /* Posts on the sender, and rings. All but the last carry CHIME_WR_MORE; the last may. */
    virtual void send(const std::vector<Request> &chain) = 0;
    virtual void receive(const std::vector<ibv_sge> &buffers) = 0;

    /* One round of polling. */
    virtual std::vector<Completion> poll(End end) = 0;

    /* False if completions may be waiting that will raise no event. */
    virtual bool arm(End end) = 0;
    virtual std::optional<End> take_event() = 0;

    virtual uint32_t number(End end) const = 0;
    virtual int modify(End end, const ibv_qp_attr &attr, int mask) = 0;

    Region regions[2];

protected:
    static unsigned full_access();

    std::unique_ptr<Connection> connection;
};

class BackendPair : public Pair
{
public:
    explicit BackendPair(chime_backend_t backend, chime_push_t push = CHIME_PUSH_AUTO);
    ~BackendPair() override;

    void send(const std::vector<Request> &chain) override;
    void receive(const std::vector<ibv_sge> &buffers) override;
    std::vector<Completion> poll(End end) override;
    bool arm(End end) override;
    std::optional<End> take_event() override;
    uint32_t number(End end) const override;
    int modify(End end, const ibv_qp_attr &attr, int mask) override;

    /* Another QP, which the caller stops and frees. */
    chime_qp_t *open_qp(chime_cq_t *cq);

    /* Stops the end's QP, and gives it to the caller to free. It gets a new one, unconnected. */
    chime_qp_t *replace_qp(
        End end, const std::function<void()> &between = [] {});

    chime_nic_t *nic = nullptr;
    const chime_data_path_t *path;
    chime_qp_attr_t qp_attr{};
    unsigned cq_entries;
    chime_channel_t channel{};
    chime_cq_t *cqs[2]{};
    chime_qp_t *qps[2]{};
    std::vector<chime_qp_t *> faulted; /* by on_fault */
};

/* What a provider is asked for. */
struct ProviderSizes {
    ibv_qp_cap cap;
    int cq_entries;

    /* The same as a back end was asked for, or chose. */
    static ProviderSizes like(const BackendPair &pair);
};

/* Straight on libibverbs, so that no code of chime is on this side of a comparison. */
class ProviderPair : public Pair
{
public:
    explicit ProviderPair(const ProviderSizes &sizes);
    ~ProviderPair() override;

    void send(const std::vector<Request> &chain) override;
    void receive(const std::vector<ibv_sge> &buffers) override;
    std::vector<Completion> poll(End end) override;
    bool arm(End end) override;
    std::optional<End> take_event() override;
    uint32_t number(End end) const override;
    int modify(End end, const ibv_qp_attr &attr, int mask) override;

    ibv_context *context;
    ibv_pd *pd;
    ibv_cq *cqs[2]{};

private:
    ibv_comp_channel *channel;
    ibv_mr *mrs[2]{};
    ibv_qp *qps[2]{};
    uint32_t sends_posted = 0;
};

#endif
