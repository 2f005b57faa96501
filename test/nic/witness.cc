/* SPDX-License-Identifier: BSD-3-Clause */
#include "witness.h"

#include <algorithm>
#include <array>
#include <map>
#include <stdexcept>

namespace
{

constexpr unsigned RECEIVES = 66000;
constexpr size_t LINE = 32;

struct Area {
    End end;
    std::string name;
    const uint8_t *live; /* while the Pair lasts */
    std::vector<uint8_t> copy;
};

/* The new bytes of one line of an area. */
struct Change {
    uint32_t area, offset;
    uint8_t bytes[LINE];
};

struct Record {
    Step step;
    Doorbells doorbells;
    std::vector<Change> changes;
};

size_t line_size(const Area &area, size_t offset)
{
    return MIN(LINE, area.copy.size() - offset);
}

/* All that one side showed the device. */
class Trace
{
public:
    explicit Trace(const Description &given) : description(given)
    {
    }

    /* `make` gives the Pair, which is gone when this returns. Returns the number of operations. */
    size_t record(const std::function<std::unique_ptr<Pair>()> &make, const TrafficPlan &plan)
    {
        Observation observation(this);

        chime_soft_nic_renumber();
        std::unique_ptr<Pair> pair = make();

        pair->connect(description.edit_attr);
        find_areas(*pair);
        note({Step::CONNECT, SENDER, {}, {}});

        size_t operations = run_traffic(*pair, plan, [this](const Step &step) { note(step); });
        for (Area &area : areas) {
            area.copy.assign(area.copy.size(), 0);
        }
        return operations;
    }

    /* Brings the copies up to a step. */
    void replay(const Record &record)
    {
        for (const Change &change : record.changes) {
            Area &area = areas[change.area];

            memcpy(&area.copy[change.offset], change.bytes, line_size(area, change.offset));
        }
    }

    std::string identity; /* what must be the same for the bytes to be comparable */
    std::vector<Area> areas;
    std::vector<Record> records;
    Commands commands;

private:
    struct Observation {
        explicit Observation(Trace *trace)
        {
            chime_soft_nic_observer observer{on_command, on_doorbell, trace};

            chime_soft_nic_observe(&observer);
        }

        ~Observation()
        {
            chime_soft_nic_observe(nullptr);
        }
    };

    static void on_command(void *trace, const chime_soft_nic_command *command)
    {
        const auto *vendor = static_cast<const uint8_t *>(command->vendor);

        if (command->vendor_size != 0) {
            static_cast<Trace *>(trace)->commands.push_back(
                {command->number & IB_USER_VERBS_CMD_COMMAND_MASK,
                 {vendor, vendor + command->vendor_size}});
        }
    }

    static void on_doorbell(void *trace, const chime_soft_nic_doorbell *store)
    {
        static_cast<Trace *>(trace)->rung.push_back(
            {store->page, store->offset, store->width, store->value});
    }

    /* Turns each address within the memory into the memory's ordinal and an offset. */
    void name_addresses(const chime_soft_nic_area &memory, uint64_t ordinal)
    {
        for (Command &command : commands) {
            for (size_t at = 0; at + sizeof(uint64_t) <= command.vendor.size(); at += 8) {
                uint64_t offset =
                    chime_load64(&command.vendor[at]) - reinterpret_cast<uintptr_t>(memory.address);

                if (offset < memory.size) {
                    chime_store64(&command.vendor[at], ordinal << 56 | offset);
                }
            }
        }
    }

    void find_areas(const Pair &pair)
    {
        const std::vector<std::string> &unwatched = description.device_areas;
        uint64_t ordinal = 0xa0;

        for (End end : ENDS) {
            identity += format("QP %#x, keys %#x and %#x\n", pair.number(end),
                               pair.regions[end].mr.lkey, pair.regions[end].mr.rkey);
            for (chime_soft_nic_queue queue : {CHIME_SOFT_NIC_QP, CHIME_SOFT_NIC_SEND_CQ}) {
                for (const chime_soft_nic_area &memory : soft_memory(pair.number(end), queue)) {
                    identity += format("  %s: %zu bytes\n", memory.name, memory.size);
                    name_addresses(memory, ordinal++);
                    if (std::count(unwatched.begin(), unwatched.end(), memory.name) == 0) {
                        areas.push_back({end, memory.name, static_cast<uint8_t *>(memory.address),
                                         std::vector<uint8_t>(memory.size)});
                    }
                }
            }
        }
    }

    void find_changes(uint32_t index, std::vector<Change> &changes)
    {
        constexpr size_t BLOCK = 32 * LINE;
        Area &area = areas[index];

        for (size_t block = 0; block < area.copy.size(); block += BLOCK) {
            size_t end = MIN(block + BLOCK, area.copy.size());

            if (memcmp(&area.copy[block], area.live + block, end - block) == 0) {
                continue;
            }
            for (uint32_t offset = block; offset < end; offset += LINE) {
                size_t size = line_size(area, offset);

                if (memcmp(&area.copy[offset], area.live + offset, size) != 0) {
                    changes.push_back({index, offset, {}});
                    memcpy(&area.copy[offset], area.live + offset, size);
                    memcpy(changes.back().bytes, &area.copy[offset], size);
                }
            }
        }
    }

    void note(const Step &step)
    {
        Record record{step, std::move(rung), {}};

        rung.clear();
        for (uint32_t index = 0; index < areas.size(); ++index) {
            if (areas[index].end == step.end || step.kind == Step::CONNECT) {
                find_changes(index, record.changes);
            }
        }
        records.push_back(std::move(record));
    }

    const Description &description;
    Doorbells rung;
};

void keep_last_to_each_place(Doorbells &doorbells)
{
    std::map<std::pair<std::string, uint32_t>, Doorbell> last;

    for (const Doorbell &doorbell : doorbells) {
        last[{doorbell.page, doorbell.offset}] = doorbell;
    }
    doorbells.clear();
    for (const auto &entry : last) {
        doorbells.push_back(entry.second);
    }
}

std::string hex(const uint8_t *bytes, size_t size)
{
    std::string text;

    for (size_t i = 0; i < size; ++i) {
        text += format(i % 8 == 0 ? " %02x" : "%02x", bytes[i]);
    }
    return text + "\n";
}

std::string show(const Commands &commands)
{
    std::string text;

    for (const Command &command : commands) {
        text += format("  command %2u:", command.number) +
                hex(command.vendor.data(), command.vendor.size());
    }
    return text;
}

std::string show(const Doorbells &doorbells)
{
    std::string text;

    for (const Doorbell &doorbell : doorbells) {
        text += format("  %s + %#x: %0*lx\n", doorbell.page.c_str(), doorbell.offset,
                       2 * doorbell.width, doorbell.value);
    }
    return text;
}

/* The line at `offset`, and its neighbours. */
std::string show(const Area &area, size_t offset)
{
    size_t line = offset - offset % LINE;
    std::string text;

    for (size_t at = line - MIN(line, 2 * LINE); at <= line + LINE && at < area.copy.size();
         at += LINE) {
        text += format(" %c%5zx:", at == line ? '>' : ' ', at) +
                hex(&area.copy[at], line_size(area, at));
    }
    return text;
}

[[noreturn]] void differ(const std::string &what, const std::string &provider,
                         const std::string &ours)
{
    fail(what + "\nthe provider:\n" + provider + "chime:\n" + ours);
}

class Comparison
{
public:
    explicit Comparison(const Description &given) : description(given), provider(given), ours(given)
    {
    }

    void run()
    {
        size_t operations = record_both();
        size_t doorbells = 0;

        if (provider.identity != ours.identity) {
            differ("the queues differ", provider.identity, ours.identity);
        }
        compare_lists("the commands differ", description.commands, provider.commands,
                      ours.commands);
        for (size_t i = 0; i < ours.records.size(); ++i) {
            doorbells += provider.records[i].doorbells.size();
            compare_step(i, provider.records[i], ours.records[i]);
        }
        if (doorbells == 0) {
            fail("the provider's doorbells were not seen: the soft NIC must be strict");
        }

        printf("%zu operations, %zu doorbells and %zu commands are the provider's\n", operations,
               doorbells, ours.commands.size());
        for (const auto &[reason, times] : applied) {
            printf("  except, %zu times: %s\n", times, reason.c_str());
        }
    }

private:
    template <typename Subject>
    bool any_applies(const std::vector<Intended<bool(const Subject &)>> &rules,
                     const Subject &subject)
    {
        return std::any_of(rules.begin(), rules.end(), [&](const auto &intended) {
            return intended.rule(subject) && ++applied[intended.reason] != 0;
        });
    }

    size_t record_both()
    {
        ProviderSizes sizes{};
        TrafficPlan plan{};

        /* Also lets librdmacm open its own context unobserved. */
        {
            BackendPair sample(CHIME_BACKEND_DIRECT, description.push);

            sample.connect();
            sizes = ProviderSizes::like(sample);
            plan = TrafficPlan::of(sample, RECEIVES);
        }
        if (description.size_provider) {
            description.size_provider(sizes);
        }
        if (description.plan) {
            description.plan(plan);
        }
        plan.allows = [this](const Request &request) {
            return !any_applies(description.left_out, request);
        };

        provider.record([&] { return std::make_unique<ProviderPair>(sizes); }, plan);
        applied.clear();
        return ours.record(
            [this] {
                return std::make_unique<BackendPair>(CHIME_BACKEND_DIRECT, description.push);
            },
            plan);
    }

    template <typename Rules, typename List, typename... Context>
    void compare_lists(const char *what, const Rules &rules, List &theirs, List &mine,
                       const Context &...context)
    {
        for (const auto &intended : rules) {
            List theirs_before = theirs, mine_before = mine;

            intended.rule(context..., theirs, mine);
            if (theirs != theirs_before || mine != mine_before) {
                ++applied[intended.reason];
            }
        }
        if (theirs != mine) {
            differ(what, show(theirs), show(mine));
        }
    }

    /* Given as each side had it before the step: a byte that neither changed has been judged. */
    void compare_line(const Step &step, const Change &their_line, const Change &our_line)
    {
        const Area &theirs = provider.areas[their_line.area], &mine = ours.areas[their_line.area];

        for (size_t i = 0; i < line_size(mine, their_line.offset); ++i) {
            size_t at = their_line.offset + i;

            if (theirs.copy[at] != mine.copy[at] &&
                (theirs.copy[at] != their_line.bytes[i] || mine.copy[at] != our_line.bytes[i]) &&
                !any_applies(description.bytes, {step, mine.name, at, theirs.copy, mine.copy})) {
                differ(format("\"%s\" differs at %#zx", mine.name.c_str(), at), show(theirs, at),
                       show(mine, at));
            }
        }
    }

    void compare_bytes(const Record &theirs, const Record &mine)
    {
        std::map<std::pair<uint32_t, uint32_t>, std::array<Change, 2>> before;

        for (const Record *record : {&theirs, &mine}) {
            for (const Change &change : record->changes) {
                std::array<Change, 2> lines = {change, change};
                size_t size = line_size(ours.areas[change.area], change.offset);

                memcpy(lines[0].bytes, &provider.areas[change.area].copy[change.offset], size);
                memcpy(lines[1].bytes, &ours.areas[change.area].copy[change.offset], size);
                before[{change.area, change.offset}] = lines;
            }
        }
        provider.replay(theirs);
        ours.replay(mine);
        for (size_t i = 0; description.inspect && i < ours.areas.size(); ++i) {
            const Area &area = ours.areas[i];

            if (area.end == mine.step.end) {
                description.inspect({mine.step, area.name, 0, provider.areas[i].copy, area.copy});
            }
        }
        for (const auto &entry : before) {
            compare_line(mine.step, entry.second[0], entry.second[1]);
        }
    }

    void compare_step(size_t index, Record &theirs, Record &mine)
    {
        if (description.follow) {
            description.follow(mine.step);
        }
        if (mine.step.kind == Step::DRAIN) {
            keep_last_to_each_place(theirs.doorbells);
            keep_last_to_each_place(mine.doorbells);
        }
        try {
            compare_bytes(theirs, mine);
            compare_lists("the doorbells differ", description.doorbells, theirs.doorbells,
                          mine.doorbells, mine.step);
        } catch (const std::runtime_error &error) {
            fail(format("step %zu: ", index) + mine.step.describe() + "\n" + error.what());
        }
    }

    const Description &description;
    Trace provider, ours;
    std::map<std::string, size_t> applied;
};

} // namespace

bool Command::operator==(const Command &other) const
{
    return number == other.number && vendor == other.vendor;
}

bool Doorbell::operator==(const Doorbell &other) const
{
    return page == other.page && offset == other.offset && width == other.width &&
           value == other.value;
}

void expect_same_as_provider(const Description &description)
{
    Comparison(description).run();
}
