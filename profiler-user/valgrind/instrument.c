// Describes each block of code to lineheat once, and adds code that writes a run whenever the block
// executes.
//
// The run's record is extended after each access and before each exit. So the record is right
// wherever execution leaves the block, even by a fault. The access that faults is not recorded.
//
// Valgrind translates a string instruction into a loop, so each repetition counts as an
// instruction. Each lane of a masked access counts as an access.

#include "tool.h"

#include "pub_tool_aspacemgr.h"
#include "pub_tool_libcassert.h"
#include "pub_tool_machine.h"

// The state of the block that is being instrumented.
typedef struct {
    IRSB *output;
    ULong number;
    Addr instruction;
    // The address that the current instruction has read, or null.
    IRExpr *read_address;
    UInt steps;
    // The number of steps that some run already covers.
    UInt recorded;
    // The address of the open run's record, or null if no run is open.
    IRExpr *run;
    UInt run_first_step;
    UInt run_addresses;
} Block;

typedef struct {
    StepKind kind;
    IRExpr *address;
    Int size;
    // The condition under which the access happens, or null if it always does.
    IRExpr *guard;
} Access;

// The number of blocks that have been described.
static ULong blocks;
// The mapping that lineheat was last told of.
static Addr code_start;
static Addr code_end;

void instrument_forget_code(void)
{
    code_start = code_end = 0;
}

void instrument_reset(void)
{
    VG_(discard_translations)(0, ~0ULL >> 1, "lineheat");
    instrument_forget_code();
    blocks = 0;
}

// Tells lineheat of the mapping that holds `address`, unless that was the last one described.
static void describe_code(Addr address)
{
    const NSegment *segment = VG_(am_find_nsegment)(address);
    if ((code_start <= address && address < code_end) || !segment) {
        return;
    }
    code_start = segment->start;
    code_end = segment->end + 1;
    ULong words[] = {code_start, code_end, segment->offset, segment->ino};
    channel_note(NOTE_CODE, 0, words, 4, VG_(am_get_filename)(segment));
}

static void describe_step(Block *block, StepKind kind, UInt size)
{
    block->steps++;
    tl_assert(block->steps < MAX_STEPS);
    channel_note(NOTE_STEP, (ULong)VG_MAX(size, 1) << 2 | kind, (ULong[]){block->instruction}, 1, NULL);
}

static IRExpr *word(ULong value)
{
    return IRExpr_Const(IRConst_U64(value));
}

// Assigns `value` to a new temporary, since Valgrind's IR must not nest expressions.
static IRExpr *compute(Block *block, IRExpr *value)
{
    IRTemp temporary = newIRTemp(block->output->tyenv, typeOfIRExpr(block->output->tyenv, value));
    addStmtToIRSB(block->output, IRStmt_WrTmp(temporary, value));
    return IRExpr_RdTmp(temporary);
}

static IRExpr *load(Block *block, const void *address)
{
    return compute(block, IRExpr_Load(Iend_LE, Ity_I64, word((Addr)address)));
}

static void store(Block *block, IRExpr *address, IRExpr *value)
{
    addStmtToIRSB(block->output, IRStmt_Store(Iend_LE, address, value));
}

// Adds a call of a helper function, which happens only if `guard` is null or true.
static void call(Block *block, const HChar *name, void *function, IRExpr **arguments, IRExpr *guard)
{
    IRDirty *helper = unsafeIRDirty_0_N(0, name, VG_(fnptr_to_fnentry)(function), arguments);
    helper->guard = guard ? guard : helper->guard;
    // Declaring that the helper modifies the cursor stops Valgrind from moving loads of the cursor
    // across the call.
    helper->mFx = Ifx_Modify;
    helper->mAddr = word((Addr)channel_cursor);
    helper->mSize = sizeof *channel_cursor;
    addStmtToIRSB(block->output, IRStmt_Dirty(helper));
}

// Starts a run at the cursor, after moving to the next chunk if this one is full.
static void open_run(Block *block)
{
    if (block->run) {
        return;
    }
    IRExpr *limit = load(block, &channel_limit);
    IRExpr *is_full = compute(block, IRExpr_Binop(Iop_CmpLT64U, limit, load(block, channel_cursor)));
    call(block, "channel_next_chunk", channel_next_chunk, mkIRExprVec_0(), is_full);
    block->run = load(block, channel_cursor);
    block->run_first_step = block->recorded;
    block->run_addresses = 0;
}

static IRExpr *end_of_run(Block *block)
{
    return compute(block, IRExpr_Binop(Iop_Add64, block->run, word((1 + block->run_addresses) * sizeof(ULong))));
}

// Makes the open run cover every step so far, if `guard` is null or holds.
static void extend_run(Block *block, IRExpr *guard)
{
    if (block->recorded == block->steps) {
        return;
    }
    open_run(block);
    ULong steps = (block->number << STEP_BITS | block->run_first_step) << STEP_BITS | block->steps;
    store(block, block->run, word(steps << STEP_BITS | block->run_addresses));
    IRExpr *end = end_of_run(block);
    store(block, word((Addr)channel_cursor), guard ? compute(block, IRExpr_ITE(guard, end, block->run)) : end);
    block->recorded = block->steps;
}

static void close_run(Block *block)
{
    extend_run(block, NULL);
    block->run = NULL;
}

// Adds the call that pages.c needs before an access.
static void watch_pages(Block *block, Access access)
{
    IRExpr **arguments = mkIRExprVec_2(access.address, word(access.size));
    if (access.kind == STEP_READ) {
        call(block, "pages_before_read", pages_before_read, arguments, access.guard);
    } else {
        // The helper writes records of its own, which must not land inside an open run.
        close_run(block);
        call(block, "pages_before_write", pages_before_write, arguments, access.guard);
    }
}

// Adds the code that records an access. A conditional access is a run of its own.
static void record(Block *block, Access access)
{
    if (access.guard) {
        close_run(block);
    }
    describe_step(block, access.kind, access.size);
    open_run(block);
    store(block, end_of_run(block), access.address);
    block->run_addresses++;
    extend_run(block, access.guard);
    if (access.guard) {
        close_run(block);
    }
    if (access.kind == STEP_READ) {
        block->read_address = access.address;
    }
}

static Int size_of(const Block *block, const IRExpr *value)
{
    return sizeofIRType(typeOfIRExpr(block->output->tyenv, value));
}

static UInt accesses_of_helper(const IRDirty *helper, Access found[2])
{
    IRExpr *guard = helper->guard->tag == Iex_Const && helper->guard->Iex.Const.con->Ico.U1 ? NULL : helper->guard;
    UInt count = 0;
    if (helper->mFx == Ifx_Read || helper->mFx == Ifx_Modify) {
        found[count++] = (Access){STEP_READ, helper->mAddr, helper->mSize, guard};
    }
    if (helper->mFx == Ifx_Write || helper->mFx == Ifx_Modify) {
        found[count++] = (Access){STEP_WRITE, helper->mAddr, helper->mSize, guard};
    }
    return count;
}

static UInt accesses_of_swap(const Block *block, const IRCAS *swap, Access found[2])
{
    Int size = size_of(block, swap->dataLo) * (swap->dataHi ? 2 : 1);
    UInt count = 0;
    // Valgrind translates a locked add into a load and a compare-and-swap, but the instruction
    // reads only once.
    if (!block->read_address || !eqIRAtom(block->read_address, swap->addr)) {
        found[count++] = (Access){STEP_READ, swap->addr, size, NULL};
    }
    found[count++] = (Access){STEP_WRITE, swap->addr, size, NULL};
    return count;
}

// Stores the statement's accesses in `found`, and returns their number.
static UInt accesses_of(const Block *block, const IRStmt *statement, Access found[2])
{
    switch (statement->tag) {
    case Ist_WrTmp: {
        const IRExpr *value = statement->Ist.WrTmp.data;
        if (value->tag != Iex_Load) {
            return 0;
        }
        found[0] = (Access){STEP_READ, value->Iex.Load.addr, size_of(block, value), NULL};
        return 1;
    }
    case Ist_Store:
        found[0] = (Access){STEP_WRITE, statement->Ist.Store.addr, size_of(block, statement->Ist.Store.data), NULL};
        return 1;
    case Ist_LoadG: {
        const IRLoadG *masked = statement->Ist.LoadG.details;
        IRType widened = Ity_INVALID;
        IRType loaded = Ity_INVALID;
        typeOfIRLoadGOp(masked->cvt, &widened, &loaded);
        found[0] = (Access){STEP_READ, masked->addr, sizeofIRType(loaded), masked->guard};
        return 1;
    }
    case Ist_StoreG: {
        const IRStoreG *masked = statement->Ist.StoreG.details;
        found[0] = (Access){STEP_WRITE, masked->addr, size_of(block, masked->data), masked->guard};
        return 1;
    }
    case Ist_LLSC: {
        const IRExpr *stored = statement->Ist.LLSC.storedata;
        Int size = size_of(block, stored ? stored : IRExpr_RdTmp(statement->Ist.LLSC.result));
        found[0] = (Access){stored ? STEP_WRITE : STEP_READ, statement->Ist.LLSC.addr, size, NULL};
        return 1;
    }
    case Ist_CAS:
        return accesses_of_swap(block, statement->Ist.CAS.details, found);
    case Ist_Dirty:
        return accesses_of_helper(statement->Ist.Dirty.details, found);
    default:
        return 0;
    }
}

static void add_statement(Block *block, IRStmt *statement)
{
    if (statement->tag == Ist_IMark) {
        block->instruction = statement->Ist.IMark.addr;
        block->read_address = NULL;
        // Opening a run adds a call. That is cheapest at the block's start, where no value is in a
        // register yet.
        if (block->steps == 0) {
            open_run(block);
        }
        describe_code(block->instruction);
        describe_step(block, STEP_FETCH, statement->Ist.IMark.len);
    } else if (statement->tag == Ist_Exit) {
        extend_run(block, NULL);
    }
    Access accesses[2];
    // The statements before the first instruction are Valgrind's own, and not the program's.
    UInt count = block->steps == 0 ? 0 : accesses_of(block, statement, accesses);
    for (UInt index = 0; index < count && pages_watched; index++) {
        watch_pages(block, accesses[index]);
    }
    addStmtToIRSB(block->output, statement);
    for (UInt index = 0; index < count; index++) {
        record(block, accesses[index]);
    }
}

IRSB *instrument(VgCallbackClosure *closure, IRSB *input, const VexGuestLayout *layout,
                 const VexGuestExtents *extents, const VexArchInfo *host, IRType guest_word, IRType host_word)
{
    if (!channel_is_open()) {
        return input;
    }
    tl_assert(blocks < 1ULL << BLOCK_BITS);
    Block block = {.output = deepCopyIRSBExceptStmts(input), .number = blocks++};
    channel_note(NOTE_BLOCK, 0, NULL, 0, NULL);
    for (Int index = 0; index < input->stmts_used; index++) {
        add_statement(&block, input->stmts[index]);
    }
    close_run(&block);
    return block.output;
}
