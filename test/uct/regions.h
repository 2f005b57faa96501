/* SPDX-License-Identifier: BSD-3-Clause */
/* What the tests of memory registration share. */
#ifndef CHIME_TEST_UCT_REGIONS_H
#define CHIME_TEST_UCT_REGIONS_H

#include "fixture.h"

#include <sys/mman.h>

constexpr size_t MIB = 1 << 20;

class Pages
{
public:
    explicit Pages(size_t length, int protection = PROT_READ | PROT_WRITE,
                   int flags = MAP_PRIVATE | MAP_ANONYMOUS, int fd = -1);
    ~Pages();
    Pages(const Pages &) = delete;

    Bytes contents() const;

    size_t size;
    uint8_t *bytes;
};

/* A registration of memory that the test keeps. Its key is packed as UCP would in error mode. */
class Region
{
public:
    Region(Node &node, void *start, size_t size, unsigned access = UCT_MD_MEM_ACCESS_ALL,
           bool revocable = false);
    Region(Node &node, const Pages &pages, unsigned access = UCT_MD_MEM_ACCESS_ALL,
           bool revocable = false);
    ~Region();
    Region(const Region &) = delete;

    /* Expects the completion to have been called if, and only if, it returns UCS_OK. */
    ucs_status_t invalidate();

    ucs_status_t status;
    bool reachable = false; /* by its key */
    uct_iov_t iov;
    uint64_t address;
    uct_rkey_t rkey = 0;

private:
    uct_md_h md;
};

class Regions : public Transport
{
protected:
    void TearDown() override;

    /* Each has a node of its own, since a refusal ends the connection. */
    bool can_write(Node &target, uint64_t address, uct_rkey_t rkey, const Bytes &bytes);
    bool can_read(Node &target, uint64_t address, uct_rkey_t rkey, const Bytes &expected);

    /* How many registrations the soft NIC saw during the action. */
    static int64_t registrations_in(const std::function<void()> &action);

private:
    bool transfer(Node &target, uint64_t address, uct_rkey_t rkey, Bytes &bytes, bool write);

    size_t refusals = 0;
};

#define CHIME_REGION_SUITE(name)                                                                   \
    typedef Regions name;                                                                          \
    INSTANTIATE_TEST_SUITE_P(, name, testing::ValuesIn(backends_to_test()),                        \
                             testing::PrintToStringParamName())

#endif
