/* SPDX-License-Identifier: BSD-3-Clause */
/* Zero-copy calls on memory that the device cannot reach. An entry with no handle stands for it. */
#include "regions.h"

CHIME_SUITE(Bounce);

/* Far more than a send queue takes at once. */
constexpr size_t SIZE = 3 * MIB + 5;

static uct_iov_t unpinned(Bytes &bytes, size_t offset = 0, size_t length = SIZE)
{
    return {bytes.data() + offset, length, nullptr, 0, 1};
}

TEST_P(Bounce, MovesPutsGetsAndMessagesOfAnyLength)
{
    Node &origin = add_node(), &target = add_node();
    uct_ep_h ep = origin.connect(target);
    Pages remote(SIZE);

    for (bool revocable : {false, true}) {
        Region region(target, remote, UCT_MD_MEM_ACCESS_ALL, revocable);

        for (size_t length : {size_t(2), size_t(8256), size_t(8257), SIZE}) {
            Bytes out = pattern(length, length + revocable), in(length);
            const uct_iov_t parts[] = {unpinned(out, 0, 1), unpinned(out, 1, length - 1)};
            const uct_iov_t whole = unpinned(in, 0, length);

            ASSERT_OK(complete([&](uct_completion_t *done) {
                return uct_ep_put_zcopy(ep, parts, 2, region.address, region.rkey, done);
            }));
            ASSERT_OK(flush(ep));
            ASSERT_OK(complete([&](uct_completion_t *done) {
                return uct_ep_get_zcopy(ep, &whole, 1, region.address, region.rkey, done);
            }));
            EXPECT_TRUE(in == out) << length;
        }
    }

    grow_ring(ep, target);
    Bytes message = pattern(5000, 1);
    const uct_iov_t iov = unpinned(message, 0, message.size());

    ASSERT_OK(retry([&] { return uct_ep_am_zcopy(ep, 1, nullptr, 0, &iov, 1, 0, nullptr); }));
    wait_for_messages(target, 1);
    EXPECT_EQ(target.inbox.front().data, message);
}

TEST_P(Bounce, KeepsAFencedMessageBehindItsLastPiece)
{
    Node &origin = add_node(), &target = add_node();
    uct_ep_h ep = origin.connect(target);
    Memory remote(target, Bytes(SIZE));
    Bytes out = pattern(SIZE, 1);
    const uct_iov_t iov = unpinned(out);
    Request notice([&] { return ucs_status_t(try_short(ep, {0, Bytes(8)})); });
    bool seen = false;

    target.on_message = [&](uint8_t, void *, size_t, unsigned) {
        EXPECT_TRUE(remote.bytes == out);
        seen = true;
        return UCS_OK;
    };
    ASSERT_EQ(
        retry([&] { return uct_ep_put_zcopy(ep, &iov, 1, remote.address(), remote.rkey, {}); }),
        UCS_INPROGRESS);
    ASSERT_OK(uct_ep_fence(ep, 0));
    EXPECT_EQ(notice.body(), UCS_ERR_NO_RESOURCE);
    EXPECT_EQ(uct_iface_flush(origin.iface, 0, nullptr), UCS_INPROGRESS);
    ASSERT_OK(uct_ep_pending_add(ep, &notice, 0));
    wait_for([&] { return seen; });
}

TEST_P(Bounce, EndsWithItsEndpointOrItsPeer)
{
    Node &origin = add_node();
    Bytes in(SIZE);
    const uct_iov_t iov = unpinned(in);

    for (const std::string end : {"cancel", "destroy", "peer"}) {
        Node &target = add_node();
        uct_ep_h ep = origin.connect(target);
        auto remote = std::make_unique<Memory>(target, Bytes(SIZE));
        Completion done;

        ASSERT_EQ(retry([&] {
                      return uct_ep_get_zcopy(ep, &iov, 1, remote->address(), remote->rkey, &done);
                  }),
                  UCS_INPROGRESS);
        if (end == "cancel") {
            flush(ep, UCT_FLUSH_FLAG_CANCEL);
        } else if (end == "destroy") {
            uct_ep_destroy(ep);
        } else {
            remote.reset();
            remove_node(target);
        }
        wait_for(done);
        EXPECT_NE(done.status, UCS_OK) << end;
        wait_for([&] { return uct_iface_flush(origin.iface, 0, nullptr) == UCS_OK; });
    }
    nodes.clear();
    take_log("lost the peer");
}
