/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One whole life of two interfaces, on a soft NIC that is told to fail one command. Whatever
 * fails, every call returns, what is delivered is right, and nothing is left.
 */
#include "regions.h"

#include <infiniband/verbs.h>

#include <dlfcn.h>

CHIME_SUITE(Faults);

/* What irdma's provider leaves open when it cannot allocate its own PD. Nobody can close that. */
static int64_t providers_contexts;
static size_t providers_descriptors;

ibv_context *ibv_open_device(ibv_device *device)
{
    static auto *next = reinterpret_cast<decltype(ibv_open_device) *>(dlsym(RTLD_NEXT, __func__));
    const int64_t contexts = soft_counter("contexts_live");
    const size_t descriptors = open_descriptors();
    ibv_context *context = next(device);
    const int error = errno;

    if (context == nullptr) {
        providers_contexts += soft_counter("contexts_live") - contexts;
        providers_descriptors += open_descriptors() - descriptors;
    }
    errno = error;
    return context;
}

TEST_P(Faults, EndCleanly)
{
    const Message message = {1, pattern(5000, 1)};
    bool finished = false;

    try {
        Node &a = add_node(), &b = add_node();
        uct_ep_h ep = a.connect(b);
        Memory remote(b, message.data), copy(a, Bytes(message.data.size()));
        Region revocable(b, remote.bytes.data(), remote.bytes.size(), UCT_MD_MEM_ACCESS_ALL, true);
        const uct_iov_t iov = copy.iov();
        Bytes got;
        auto send = [&] {
            if (send_and_flush(ep, message) != UCS_OK) {
                return false;
            }
            wait_for_messages(b, 1);
            EXPECT_EQ(b.inbox, std::deque<Message>{message});
            b.inbox.clear();
            return true;
        };

        /* As datagrams where there are any, then over a connection, then over a private one. */
        finished = revocable.status == UCS_OK && send();
        grow_ring(ep, b);
        finished =
            finished && send() &&
            complete([&](uct_completion_t *done) {
                return uct_ep_get_bcopy(ep, unpack_bytes, &got, message.data.size(),
                                        remote.address(), remote.rkey, done);
            }) == UCS_OK &&
            complete([&](uct_completion_t *done) {
                return uct_ep_get_zcopy(ep, &iov, 1, revocable.address, revocable.rkey, done);
            }) == UCS_OK;
        if (finished) {
            EXPECT_EQ(got, message.data);
            EXPECT_EQ(copy.bytes, message.data);
        }
    } catch (const std::runtime_error &error) {
        EXPECT_EQ(strstr(error.what(), "waiting"), nullptr) << "it hung";
    }
    nodes.clear();

    EXPECT_TRUE(finished || soft_counter("faults") == 1);
    take_log("");
    /* librdmacm keeps a context and a PD for the life of the process. */
    EXPECT_LE(soft_counter("contexts_live") - providers_contexts, 1);
    EXPECT_LE(soft_counter("pds_live"), 1);
    for (const char *name :
         {"cqs_live", "qps_live", "mrs_live", "ahs_live", "cm_ids_live", "pinned_bytes"}) {
        EXPECT_EQ(soft_counter(name), 0) << name;
    }
    printf("commands %ld descriptors %zu\n", long(soft_counter("commands")),
           open_descriptors() - providers_descriptors);
}
