/* SPDX-License-Identifier: BSD-3-Clause */
/* Interfaces in another process, which a test can stop or kill. */
#ifndef CHIME_TEST_UCT_REMOTE_H
#define CHIME_TEST_UCT_REMOTE_H

#include "fixture.h"

/* Each of its interfaces sends every message back to `home`. It ends with this object. */
class Remote
{
public:
    Remote(const Node &home, const std::string &backend, size_t interfaces = 1);
    ~Remote();
    Remote(const Remote &) = delete;

    /* Returns once the signal has stopped, continued or ended it. */
    void signal(int number);

    /* A word of each interface's that peers may read and write. */
    struct Word {
        uint64_t address;
        uct_rkey_t rkey;
    };

    std::vector<Address> addresses;
    std::vector<Word> words;

private:
    pid_t pid = 0;
    int socket_fd = -1;
};

#endif
