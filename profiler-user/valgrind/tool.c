// The tool's options, and its callbacks for the start and end of threads, processes and mappings.

#include "tool.h"

#include "pub_tool_clientstate.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_libcfile.h"
#include "pub_tool_libcprint.h"
#include "pub_tool_libcproc.h"
#include "pub_tool_threadstate.h"
#include "pub_tool_vki.h"
#include "pub_tool_vkiscnums.h"

static const HChar LISTENER_OPTION[] = "--listener=";

static Int inherited_listener = -1;
static ThreadId announced_thread = VG_INVALID_THREADID;

// The linker puts this in place of Valgrind's reading of debuginfo, which is slow,
// may download, and gives up on some compilers' DWARF. lineheat reads its own.
ULong __wrap_vgPlain_di_notify_mmap(Addr start, Bool allow_own_files, Int fd) // NOLINT(bugprone-reserved-identifier)
{
    return 0;
}

static Bool is_listener_option(const HChar *option)
{
    return VG_(strncmp)(option, LISTENER_OPTION, sizeof LISTENER_OPTION - 1) == 0;
}

static Bool take_option(const HChar *option)
{
    if (is_listener_option(option)) {
        inherited_listener = (Int)VG_(strtoll10)(option + sizeof LISTENER_OPTION - 1, NULL);
        return True;
    }
    if (VG_(strcmp)(option, "--physical") == 0) {
        pages_watched = True;
        return True;
    }
    return False;
}

static void print_usage(void)
{
    VG_(printf)("    This tool is run by `lineheat memtrace`.\n");
}

// Puts the listener's new descriptor into Valgrind's options, which Valgrind passes to the next
// program at an exec.
static void pass_on_listener(Int listener)
{
    static HChar moved[32];
    VG_(snprintf)(moved, sizeof moved, "%s%d", LISTENER_OPTION, listener);
    for (Word index = 0; index < VG_(sizeXA)(VG_(args_for_valgrind)); index++) {
        HChar **option = VG_(indexXA)(VG_(args_for_valgrind), index);
        if (is_listener_option(*option)) {
            *option = moved;
        }
    }
}

static void forget_thread(ThreadId thread)
{
    announced_thread = VG_INVALID_THREADID;
}

static void before_thread_runs(ThreadId thread, ULong blocks_done)
{
    if (thread != announced_thread) {
        announced_thread = thread;
        channel_note(NOTE_THREAD, VG_(gettid)(), NULL, 0, NULL);
    }
}

static void introduce_process(void)
{
    channel_open();
    channel_note(NOTE_PROGRAM, 0, NULL, 0, VG_(basename)(VG_(args_the_exename)));
}

// A fork makes every page copy-on-write again, so lineheat must first catch up with the accesses so
// far.
static void before_fork(ThreadId thread)
{
    channel_drain();
    pages_shared_by_fork();
}

// The child gets a ring of its own, in which all its blocks must be described again.
static void in_forked_child(ThreadId thread)
{
    instrument_reset();
    forget_thread(thread);
    introduce_process();
}

// Whether a system call can unmap pages, or give them other frames.
static Bool may_take_pages_away(UInt number, const UWord *arguments)
{
    switch (number) {
    case __NR_mmap:
        return (arguments[3] & VKI_MAP_FIXED) != 0;
    case __NR_brk:
    case __NR_fallocate:
    case __NR_ftruncate:
    case __NR_madvise:
    case __NR_mremap:
    case __NR_munmap:
    case __NR_shmat:
    case __NR_shmdt:
    case __NR_truncate:
        return True;
    default:
        return False;
    }
}

static void before_system_call(ThreadId thread, UInt number, UWord *arguments, UInt count)
{
    if (number == __NR_execve || number == __NR_execveat || (pages_watched && may_take_pages_away(number, arguments))) {
        channel_drain();
    }
}

static void after_system_call(ThreadId thread, UInt number, UWord *arguments, UInt count, SysRes result)
{
    if (number == __NR_madvise) {
        pages_replaced(arguments[0], arguments[1]);
    } else if (number == __NR_fallocate || number == __NR_ftruncate || number == __NR_truncate) {
        pages_replaced(0, ~0UL);
    }
}

static void after_unmapping(Addr start, SizeT length)
{
    instrument_forget_code();
    pages_replaced(start, length);
}

static void after_mapping(Addr start, SizeT length, Bool readable, Bool writable, Bool executable, ULong debuginfo)
{
    after_unmapping(start, length);
}

static void after_moving(Addr from, Addr to, SizeT length)
{
    after_unmapping(to, length);
}

static void before_kernel_writes(CorePart part, ThreadId thread, const HChar *what, Addr start, SizeT length)
{
    pages_may_be_written(start, length);
}

static void after_kernel_writes(CorePart part, ThreadId thread, Addr start, SizeT length)
{
    pages_before_write(start, length);
}

static void start(void)
{
    if (pages_watched) {
        VG_(track_pre_mem_write)(before_kernel_writes);
        VG_(track_post_mem_write)(after_kernel_writes);
    }
    pass_on_listener(channel_keep_listener(inherited_listener));
    introduce_process();
}

static void finish(Int status)
{
    channel_drain();
}

static void register_tool(void)
{
    VG_(details_name)("lineheat");
    VG_(details_description)("a memory tracer");
    VG_(details_copyright_author)("By the authors of lineheat.");
    VG_(details_bug_reports_to)("the authors of lineheat");
    VG_(details_avg_translation_sizeB)(500);
    VG_(basic_tool_funcs)(start, instrument, finish);
    VG_(needs_command_line_options)(take_option, print_usage, print_usage);
    VG_(needs_syscall_wrapper)(before_system_call, after_system_call);
    VG_(track_start_client_code)(before_thread_runs);
    VG_(track_pre_thread_ll_exit)(forget_thread);
    VG_(track_new_mem_mmap)(after_mapping);
    VG_(track_copy_mem_remap)(after_moving);
    VG_(track_die_mem_munmap)(after_unmapping);
    VG_(track_die_mem_brk)(pages_replaced);
    VG_(atfork)(before_fork, NULL, in_forked_child);
}

VG_DETERMINE_INTERFACE_VERSION(register_tool)
