"""Every number that was chosen for speed, with its reason. Work is counted in instructions."""

ALIGNMENT = 64  # bytes: a cache line and the widest vector, so that no load straddles two lines
LONGEST_KERNEL = 1200  # statements. LLVM's time for each one grows with the length of a function.
HUGE_BLOCK = 10_000  # statements in a row, which LLVM would take about a second to do well
MOST_NESTS = 6  # in one block of a kernel. Beyond that, enough are alike to repay a kernel each.
FEW_NUMBERS = 8  # that a kernel finds through its table. One with more is unlike any other.
MOST_HELD = 32  # numbers of one buffer in registers. More would only be spilled again.
USUAL_COUNT = 24  # the passes expected of a loop that stops by itself
OPEN_COUNT = 1000  # and of a loop over as many rows as the caller brings

# LLVM takes about 1 ms for 2,000 characters.
MOST_AT_ONCE = 1_000_000  # characters between returns to Python, and so to Ctrl-C
LEAST_MODULE = 3000  # characters that repay setting LLVM's passes up once more
COMPILING_THREADS = 4  # with more, all wait for the longest kernel

BRIEF = 30_000  # work that is over too soon to be worth releasing the GIL
UNWATCHED = 20_000_000  # the most work in a loop that does not look for Ctrl-C: some milliseconds
LONGEST_CALL = 10**9  # and in one product, which cannot look at all: a tenth of a second
FUEL = 50_000_000  # work between looks. Each takes the GIL, which may mean a wait of 5 ms.
GROWTH_LIMIT = 4 * 2**30  # bytes in a run's growing buffers. An endless loop gets there in seconds.

# What statements cost. A processor does about 2.5 of work in a cycle, and 8 in a nanosecond.
WORK_PER_CYCLE = 2.5
OP_WORK = {
    **dict.fromkeys(["div", "sqrt", "power"], 8),  # the divider takes several cycles for each
    **dict.fromkeys(["quotient", "remainder"], 12),
    **dict.fromkeys(["exp", "expm1", "tanh", "sigmoid", "log", "log1p", "sin", "cos"], 25),
    **dict.fromkeys(["arctan", "arctan2", "arcsin", "arccos", "sinh", "cosh", "hypot"], 35),
    **dict.fromkeys(["softplus", "pow", "erf", "erfc", "tan", "lgamma"], 60),  # two series
}
CALL_WORK = 80  # any other function of the C library
PRODUCT_WORK = 0.02  # for each byte of a product's terms: 32 floats in a cycle
FETCH_WORK = 0.1  # for each byte of a matrix that is used once, and comes from the second cache
FOLD_WORK = 12  # to add up the lanes of a vector
MERGE_WORK = 0.5  # for each byte of a piece's own total: it is cleared, then read by another core
UNBOUNDED = 10**9  # a bound on a count from which it says nothing

# Lanes.
LONGEST_SHUFFLE = 4  # the stride up to which loading the gaps too beats a gather
SLIGHT_BRANCH = 20  # work that is cheaper to do in vain than to branch around, and often wrongly
SMALL_BODY = 80  # statements that are cheap to compile twice
LARGE_BODY = 200  # and that are slow to compile in lanes
WIDEST_BODY = 320  # the most to compile four vectors wide, which takes LLVM some 50 ms more
WORTH_WIDENING = 5000  # work of a loop that repays that
FEWEST_VECTORS = 4  # passes of a loop from which a version without a mask repays its compiling
OVERLAPPED = 120  # work that can wait for its inputs inside the processor
CACHE_BYTES = 2**20  # a core's own cache, which the lanes' private buffers should fit
PARTIAL_BYTES = 2**19  # and half of it, for sums that are kept lane by lane
MOST_LANE_BYTES = 2**26  # private buffers that are too large to have once for each lane
MOST_WRITTEN_OUT = 16  # lanes to load one by one, which beats the processor's own gather
SHORT_ROW = 12  # numbers that are transposed in registers, where a call would cost more
READ_AHEAD = 2048  # bytes of short rows that are on their way from memory during one pass
FEWEST_GATHERS = 12  # from a row, which repay compiling a transposition
LONGEST_ROW = 4096  # numbers. A copy of a longer one for each lane would leave the cache.
BAND = 16  # rows of a table that are filled side by side: enough to hide each other's waits
WORTH_SKEWING = 0.7  # of a table's work, below which that repays gathering each diagonal
SLOW_OP = 20  # work that repays handing a number from one loop to another
LONGEST_CLOCK = 8  # statements of a recurrence like `t += dt`, which is quick enough to run apart
STRIP = 512  # passes of a recurrence at a time, whose numbers then stay in the first cache
WIDEST_EDGE = 4  # passes at the end of a loop: one more than a stencil usually reaches
SHORTEST_STRIP = 32  # passes that repay compiling the functions a second way

# Threads.
MOST_THREADS = 32
USUAL_THREADS = 8  # a step of a small model has too little work for more
LEAST_PIECE = 16_000  # work: 2 µs, several times what it takes to hand over and to hear back
MOVING = 2  # times as much for a plain loop, whose numbers are mostly in the caller's cache
TURNS = 16  # stretches of an uneven loop for each piece. A triangle is then even to 3%.
SPINS = 60_000  # looks at a mailbox, some 20 µs, between offers of the core to other threads
GAP = 4160  # bytes between two threads' memory. A core that reads ahead takes the other's lines.
GAP_ROWS = 16  # and rows, as it also reads ahead down a column
PATIENCE = 150  # offers before a worker sleeps: Python's work between two calls is mostly shorter

# The passes over loops.
CHEAP_FORMULA = 2  # instructions that cost less to repeat than their result costs to store and load
LONGEST_FORMULA = 120  # statements in one fused loop. Longer ones run out of registers.
WORTH_A_TABLE = 8  # work that costs more than to load its result: a division
TABLE = 2**20  # the most entries of such a table
LONGEST_SUNK = 64  # passes of a loop that may move inside another, each with its own sums there
SHORTEST_HOST = 8  # passes of the loop that it moves into, which must fill a vector
SMALLEST_PRODUCT = 32  # numbers in its smallest matrix. Below that, plain loops are as quick.
FIRST_CACHE = 24 * 2**10  # bytes that stay in a first-level cache, with room to spare
SECOND_CACHE = 768 * 2**10  # and in a second-level one
LARGEST_TILE = 128 * 2**20  # bytes that splitting a loop may add, whatever it gains
WORTH_DIVIDING = 600_000  # multiplications in a product from which threads repay their meeting
WORK_PER_TOTAL = 400  # multiplications for each weight from which every thread has its own gradient
ENOUGH_REUSE = 24  # multiplications by a weight each time that it is fetched, which hide the fetch

TILE = 256  # rows at once: enough to repay reading the weights, and few enough to stay in cache
TILE_BYTES = 64 * 2**20  # the most that a tile's intermediate results may take
TRANSPOSING = 4.0  # cycles for each vector that a copy turns round
OFTEN = 16  # uses of a factor that repay a copy whose rows do not crowd the cache
SHORTEST_STRETCH = 100  # steps of a product's sum that hide loading and storing its results
FEW_ZEROS = 0.25  # of a factor. A step is skipped only if it is zero in several rows at once.
SCATTERING = 2.5  # cycles for each number that a lane stores alone
GATHERING = 1.0  # cycles for each number that is fetched into a lane alone
HINT = 512  # bytes to prefetch that share an address
MOST_FETCHING = 128 * 2**10  # bytes of factors, up to which a product has time to prefetch
MOST_HINTS = SECOND_CACHE // 2 // HINT  # or the next batch would push this one's work out
SAME_SET = 1024  # bytes. Rows a multiple of this apart crowd into a few sets of the cache.

# Tapes, and the passes that tidy up.
SMALL_TAPE = 16384  # bytes. These stay in the nearest cache, and so cost less than recomputing.
LONGEST_TAPE = 2**27  # places, past which it grows as it fills
EARLY_END = 4096  # passes. A longer loop that may stop early gets a tape that grows.
SPARSEST_TAPE = 2**20  # places that may be set aside for passes which such a loop might not make
MANY_DIRECTIONS = 12  # of a Jacobian, from which they repay running the function once by itself
SHORT_LOOP = 6  # passes, which are spelled out. A longer loop is better off in vector lanes.
LONG_SUM = 1000  # terms, which would leave the first cache between the passes of a short loop
TINY_ARRAY = 36  # numbers, which are worth keeping in registers
LONGEST_UNROLLED = 1500  # statements, to which a nest may grow
MOST_UNROLLED = 10_000  # and by which a program may, as those take seconds to compile
TINY_BRANCH = 16  # statements, which cost less than a wrong guess of the processor's

# Arguments whose length keeps changing.
FEW_LENGTHS = 2  # near each other, which get a trace each. Its code is a little quicker.
FEW_COUNTS = 4  # of rows with a gradient each, which get code of their own. Others are padded.
LEAST_ROOM = 32  # entries that such an argument is padded to, so that words share one trace
