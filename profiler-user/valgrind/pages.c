// lineheat reads pagemap some time after an access, and remembers the answer.
// The first write to a page may copy it. So lineheat must catch up with reads of
// the page before that write, and must be told to look again after it.

#include "tool.h"

#include "pub_tool_vki.h"

// Pages that share a slot cost time, never accuracy.
enum { SLOTS = 1 << 22, PAGE_NUMBER_BITS = 44, MOST_PAGES_CLEARED = 1 << 16 };

Bool pages_watched;

// What `channel_drains` was when a page of the slot was last read.
static UInt read_at[SLOTS];
// The mark of a page that has been written, and so has a frame of its own.
static ULong written[SLOTS];
// Raising it clears every mark.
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
    if (length >> VKI_PAGE_SHIFT > MOST_PAGES_CLEARED) {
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
