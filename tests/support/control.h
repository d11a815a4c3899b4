/* Shared by the stand-in libraries: a file of int64 rows that a test maps too, and changes as they run. */
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum mode { HEALTHY, HANG, CRASH, LOST, UNREADABLE, ODD_FIELD };
/* FIELDS comes from libraries.py. In the first row, `mode` is the driver's and `health` counts the devices. */
struct row { int64_t FIELDS; };
static volatile struct row *driver;
#define DEVICE(index) (&driver[1 + (index)])
#define COUNT (driver->health)

static void misbehave(volatile struct row *row) {
    while (row->mode == HANG) usleep(20000);
    if (row->mode == CRASH) raise(SIGSEGV);
}

static void attach(const char *variable) {
    if (!driver) driver = mmap(0, 65536, PROT_READ, MAP_SHARED, open(getenv(variable), O_RDONLY), 0);
    /* As real vendor libraries do, into what would be the line to the agent. */
    puts("stand-in library loaded");
    fflush(stdout);
    misbehave(driver);
}
