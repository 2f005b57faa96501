/* SPDX-License-Identifier: BSD-3-Clause */
#include "regions.h"

/* UCX installs no header for these. */
struct FlagParams {
    uint64_t field_mask;
    unsigned flags;
    uct_mem_h memh;
    uct_completion_t *completion;
};
extern "C" ucs_status_t uct_md_mem_dereg_v2(uct_md_h, const FlagParams *);
#if UCT_API >= UCT_VERSION(1, 16)
extern "C" ucs_status_t uct_md_mkey_pack_v2(uct_md_h, uct_mem_h, void *, size_t, const FlagParams *,
                                            void *);
#else
extern "C" ucs_status_t uct_md_mkey_pack_v2(uct_md_h, uct_mem_h, const FlagParams *, void *);
#define uct_md_mkey_pack_v2(md, memh, start, size, ...) uct_md_mkey_pack_v2(md, memh, __VA_ARGS__)
#endif
constexpr unsigned INVALIDATE = 1;
constexpr uint64_t PACK_FIELDS = 0x1, DEREG_FIELDS = 0x7;

Pages::Pages(size_t length, int protection, int flags, int fd)
    : size(length), bytes(static_cast<uint8_t *>(mmap(nullptr, length, protection, flags, fd, 0)))
{
    if (bytes == MAP_FAILED) {
        throw std::runtime_error("mmap failed");
    }
}

Pages::~Pages()
{
    munmap(bytes, size);
}

Bytes Pages::contents() const
{
    return Bytes(bytes, bytes + size);
}

Region::Region(Node &node, void *start, size_t size, unsigned access, bool revocable)
    : iov{start, size, nullptr, 0, 1}, address(reinterpret_cast<uintptr_t>(start)), md(node.md)
{
    const FlagParams params = {PACK_FIELDS, revocable ? INVALIDATE : 0, nullptr, nullptr};
    uct_rkey_bundle_t bundle = {};
    char packed[64];

    status = uct_md_mem_reg(md, start, size, access, &iov.memh);
    if (status == UCS_OK) {
        EXPECT_EQ(uct_md_mkey_pack_v2(md, iov.memh, start, size, &params, packed), UCS_OK);
        reachable = uct_rkey_unpack(chime_component(), packed, &bundle) == UCS_OK;
        rkey = bundle.rkey;
    }
}

Region::Region(Node &node, const Pages &pages, unsigned access, bool revocable)
    : Region(node, pages.bytes, pages.size, access, revocable)
{
}

Region::~Region()
{
    if (iov.memh != nullptr) {
        EXPECT_EQ(uct_md_mem_dereg(md, iov.memh), UCS_OK);
    }
}

ucs_status_t Region::invalidate()
{
    Completion completion;
    const FlagParams params = {DEREG_FIELDS, INVALIDATE, iov.memh, &completion};
    ucs_status_t outcome = uct_md_mem_dereg_v2(md, &params);

    iov.memh = nullptr;
    EXPECT_EQ(completion.done, outcome == UCS_OK);
    return outcome;
}

void Regions::TearDown()
{
    nodes.clear();
    /* A target has no endpoint to report to, so some devices' refusals end up in its log. */
    EXPECT_LE(take_log("lost the peer"), 2 * refusals);
    Transport::TearDown();
}

bool Regions::transfer(Node &target, uint64_t address, uct_rkey_t rkey, Bytes &bytes, bool write)
{
    Node &origin = add_node();
    uct_ep_h ep = origin.connect(target);
    bool done;

    {
        Region local(origin, bytes.data(), bytes.size());

        retry([&] {
            return (write ? uct_ep_put_zcopy : uct_ep_get_zcopy)(ep, &local.iov, 1, address, rkey,
                                                                 nullptr);
        });
        done = flush(ep) == UCS_OK;
    }
    if (!done) {
        ++refusals;
        wait_for([&] { return !origin.errors.empty(); });
    }
    remove_node(origin);
    return done;
}

bool Regions::can_write(Node &target, uint64_t address, uct_rkey_t rkey, const Bytes &bytes)
{
    const auto *place = reinterpret_cast<const uint8_t *>(address);
    Bytes before(place, place + bytes.size()), source = bytes;
    bool done = transfer(target, address, rkey, source, true);

    EXPECT_TRUE(Bytes(place, place + bytes.size()) == (done ? bytes : before));
    return done;
}

bool Regions::can_read(Node &target, uint64_t address, uct_rkey_t rkey, const Bytes &expected)
{
    Bytes bytes(expected.size());
    bool done = transfer(target, address, rkey, bytes, false);

    EXPECT_TRUE(bytes == (done ? expected : Bytes(expected.size())));
    return done;
}

int64_t Regions::registrations_in(const std::function<void()> &action)
{
    int64_t before = soft_counter("mrs_created");

    action();
    return soft_counter("mrs_created") - before;
}
