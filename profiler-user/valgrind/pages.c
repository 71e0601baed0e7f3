// Keeps physical addresses right when pages change their frames.
//
// lineheat reads pagemap some time after an access, and caches the answer. So the process must wait
// until lineheat has caught up before anything that gives a page another frame, and must tell
// lineheat to look again afterwards. tool.c does so around unmapping, remapping, madvise, fork,
// exec and exit.
//
// This file handles copy-on-write. The first write to a page may copy it. If the page was read
// since lineheat last caught up, the process waits before that write. The read then has the old
// frame, and the write has the new one.

#include "tool.h"

#include "pub_tool_vki.h"

// The tables are indexed by page number modulo SLOTS. A collision causes a needless wait or lookup,
// but never a wrong address.
enum { SLOTS = 1 << 22, PAGE_NUMBER_BITS = 44, MAX_PAGES_CLEARED = 1 << 16 };

Bool pages_watched;

// The value of `channel_drains` when a page of the slot was last read.
static UInt read_at[SLOTS];
// The `mark` of the slot's page if that page has been written, and so has a frame of its own.
static ULong written[SLOTS];
// Every mark includes the generation, so raising the generation clears them all.
static ULong generation = 1;

static UWord first_page(Addr start)
{
    return start >> VKI_PAGE_SHIFT;
}

static UWord end_page(Addr start, SizeT length)
{
    return length == 0 ? first_page(start) : first_page(start + length - 1) + 1;
}

static ULong mark(UWord page)
{
    return generation << PAGE_NUMBER_BITS | page;
}

static void note_stale(Addr start, SizeT length)
{
    channel_note(NOTE_STALE, 0, (ULong[]){start, length}, 2, NULL);
}

void pages_before_read(Addr start, SizeT length)
{
    read_at[first_page(start) % SLOTS] = channel_drains;
    read_at[first_page(start + length - 1) % SLOTS] = channel_drains;
}

void pages_may_be_written(Addr start, SizeT length)
{
    UWord end = VG_MIN(end_page(start, length), first_page(start) + SLOTS);
    for (UWord page = first_page(start); page < end; page++) {
        if (written[page % SLOTS] != mark(page) && read_at[page % SLOTS] == channel_drains) {
            channel_drain();
        }
    }
}

void pages_before_write(Addr start, SizeT length)
{
    for (UWord page = first_page(start); page < end_page(start, length); page++) {
        if (written[page % SLOTS] != mark(page)) {
            pages_may_be_written(page << VKI_PAGE_SHIFT, 1);
            written[page % SLOTS] = mark(page);
            note_stale(page << VKI_PAGE_SHIFT, 1);
        }
    }
}

void pages_replaced(Addr start, SizeT length)
{
    if (!pages_watched) {
        return;
    }
    note_stale(start, length);
    if (length >> VKI_PAGE_SHIFT > MAX_PAGES_CLEARED) {
        generation++;
        return;
    }
    for (UWord page = first_page(start); page < end_page(start, length); page++) {
        if (written[page % SLOTS] == mark(page)) {
            written[page % SLOTS] = 0;
        }
    }
}

void pages_shared_by_fork(void)
{
    generation++;
}
