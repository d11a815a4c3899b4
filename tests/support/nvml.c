/* A stand-in for libnvidia-ml.so.1, with the calls that the collector makes. */
#include "control.h"

enum {
    OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9,
    TIMEOUT = 10, GPU_IS_LOST = 15, VERSION_MISMATCH = 25, UNKNOWN = 999
};
typedef unsigned int u32;
typedef unsigned long long u64;

#define INDEX ((int)(handle - 1))
#define CALL(name, ...) int nvmlDevice##name(intptr_t handle, __VA_ARGS__)
#define ALIVE if (DEVICE(INDEX)->mode == LOST) return GPU_IS_LOST
#define TEXT(name, ...) CALL(name, char *out, u32 size) { ALIVE; snprintf(out, size, __VA_ARGS__); return OK; }

int nvmlInitWithFlags(u32 flags) { attach("STAND_IN_NVML"); return COUNT ? OK : DRIVER_NOT_LOADED; }
const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlSystemGetDriverVersion(char *out, u32 size) { snprintf(out, size, "580.65.06"); return OK; }
int nvmlSystemGetNVMLVersion(char *out, u32 size) { snprintf(out, size, "13.580.65.06"); return OK; }
int nvmlDeviceGetCount_v2(u32 *count) { *count = COUNT; return OK; }

int nvmlDeviceGetHandleByIndex_v2(u32 index, intptr_t *handle) {
    *handle = index + 1;
    return DEVICE(index)->mode == LOST ? GPU_IS_LOST : DEVICE(index)->mode == UNREADABLE ? UNKNOWN : OK;
}

#define ROW DEVICE(INDEX)
/* A negative value in the row is a feature that the GPU lacks. */
#define GIVE(out, value) { ALIVE; if ((value) < 0) return NOT_SUPPORTED; *(out) = (value); return OK; }

struct pci { char legacy[16]; u32 domain, bus, device, id, subsystem; char bus_id[32]; };
CALL(GetPciInfo_v3, struct pci *pci) {
    ALIVE;
    pci->domain = ROW->address < 0 ? 0 : ROW->address >> 16;
    pci->bus = ROW->address < 0 ? 0x18 + 0x10 * INDEX : ROW->address >> 8 & 0xff;
    pci->device = ROW->address < 0 ? 0 : ROW->address & 0xff;
    return OK;
}
TEXT(GetName, "NVIDIA H100 80GB HBM3")
TEXT(GetUUID, "GPU-00000000-0000-0000-0000-%012d", INDEX)
TEXT(GetSerial, "16500000%d", INDEX)
TEXT(GetBoardPartNumber, "692-2G520-0200-000")
TEXT(GetVbiosVersion, "96.00.74.00.01")
CALL(GetPowerUsage, u32 *out) GIVE(out, 123456)
CALL(GetCurrPcieLinkGeneration, u32 *out) GIVE(out, ROW->generation)
CALL(GetMaxPcieLinkGeneration, u32 *out) GIVE(out, ROW->max_generation)
CALL(GetCurrPcieLinkWidth, u32 *out) GIVE(out, ROW->width)
CALL(GetPcieReplayCounter, u32 *out) GIVE(out, ROW->replays)
CALL(GetMigMode, u32 *now, u32 *pending) GIVE(now, ROW->mig)
CALL(GetMaxMigDeviceCount, u32 *out) GIVE(out, 7)
/* Only the third index has a MIG device. Its handle is that of the eighth GPU, for the sake of a UUID. */
CALL(GetMigDeviceHandleByIndex, u32 index, intptr_t *out) { *out = 8; return index == 2 ? OK : NOT_FOUND; }
CALL(GetCurrentClocksThrottleReasons, u64 *out) GIVE(out, ROW->reasons)
CALL(GetClockInfo, u32 clock, u32 *out) { *out = clock == 2 ? 2619 : 1980; return ROW->mode == ODD_FIELD ? UNKNOWN : OK; }
CALL(GetUtilizationRates, u32 *out) { out[0] = 10 + INDEX; out[1] = 3; return ROW->mig > 0 ? NOT_SUPPORTED : OK; }
CALL(GetMemoryInfo, u64 *out) { out[0] = 80ull << 30; out[1] = 79ull << 30; out[2] = 1ull << 30; return OK; }
CALL(GetTemperature, u32 sensor, u32 *out) { misbehave(ROW); *out = ROW->temperature < 0 ? 40 + INDEX : ROW->temperature; return OK; }
CALL(GetArchitecture, u32 *out) GIVE(out, ROW->architecture)
CALL(GetEccMode, u32 *now, u32 *pending) GIVE(now, ROW->ecc_mode)
CALL(GetDefaultEccMode, u32 *out) GIVE(out, ROW->ecc_default)
CALL(GetEnforcedPowerLimit, u32 *out) GIVE(out, 1000 * ROW->power_limit)
CALL(GetPowerManagementDefaultLimit, u32 *out) GIVE(out, 1000 * ROW->power_default)

CALL(GetTemperatureThreshold, u32 which, u32 *out) {
    int64_t limits[] = {ROW->shutdown, ROW->slowdown, ROW->memory_max, ROW->gpu_max};
    GIVE(out, limits[which])
}

/* As in the real library, only an event after the registration is delivered. */
static int64_t delivered[16], registered[16];
int nvmlEventSetCreate(intptr_t *set) { *set = 1; return OK; }
CALL(RegisterEvents, u64 types, intptr_t set) { registered[INDEX] = types; delivered[INDEX] = ROW->event; return OK; }

struct event { intptr_t device; u64 type, data; u32 gpu_instance, compute_instance; };
int nvmlEventSetWait_v2(intptr_t set, struct event *out, u32 timeout_ms) {
    for (intptr_t handle = 1; handle <= COUNT; handle++) {
        if (!(registered[INDEX] & 8) || delivered[INDEX] == ROW->event) continue;
        delivered[INDEX] = ROW->event;
        *out = (struct event){handle, 8, delivered[INDEX] & 0xffffffff};
        return OK;
    }
    return TIMEOUT;
}

CALL(GetTotalEccErrors, u32 uncorrected, u32 lifetime, u64 *out) {
    int64_t counts[2][2] = {{ROW->corrected, ROW->corrected_ever}, {ROW->uncorrected, ROW->uncorrected_ever}};
    GIVE(out, counts[uncorrected][lifetime])
}

CALL(GetRemappedRows, u32 *corrected, u32 *uncorrected, u32 *pending, u32 *failed) {
    *pending = ROW->remap_pending;
    *failed = ROW->remap_failed;
    GIVE(uncorrected, ROW->rows)
}

CALL(GetNvLinkState, u32 link, u32 *up) GIVE(up, link < ROW->links ? link < ROW->links_up : -1)

struct fabric { char cluster[16]; u32 status, clique; unsigned char state; };
CALL(GetGpuFabricInfo, struct fabric *out) {
    out->cluster[15] = ROW->cluster;
    out->clique = ROW->clique;
    out->status = ROW->fabric_status;
    GIVE(&out->state, ROW->fabric_state)
}

#ifndef DRIVER_535
CALL(GetCurrentClocksEventReasons, u64 *out) GIVE(out, ROW->reasons)
CALL(GetMarginTemperature, int *out) { out[1] = ROW->margin; return ROW->has_margins ? OK : NOT_SUPPORTED; }

struct sram { u32 version; u64 counts[11]; u32 exceeded; };
CALL(GetSramEccErrorStatus, struct sram *out) GIVE(&out->exceeded, ROW->sram)

struct fabric_v3 { u32 version; struct fabric fabric; u32 mask; unsigned char summary; };
CALL(GetGpuFabricInfoV, struct fabric_v3 *out) {
    if (out->version >> 24 == 3) {
        if (ROW->fabric_health < 0) return VERSION_MISMATCH;
        out->summary = ROW->fabric_health;
    }
    out->mask = ROW->fabric_mask;
    return nvmlDeviceGetGpuFabricInfo(handle, &out->fabric);
}
#endif

struct field { u32 id, scope; int64_t time, latency; u32 type, status; u64 value; };
CALL(GetFieldValues, int count, struct field *fields) {
    for (struct field *field = fields; field < fields + count; field++) {
        int64_t value = -1, is_margin = 0;
        switch (field->id) {
            case 82: value = ROW->memory_temperature; break;
            case 91: value = ROW->link_count; break;
            case 162: value = (field->scope == 3) * ROW->recoveries; break;
            case 193: value = ROW->shutdown_margin; is_margin = 1; break;
            case 194: value = ROW->slowdown_margin; is_margin = 1; break;
            case 196: value = 0; is_margin = 1; break;
            case 208: case 209: value = ROW->link_errors; break;
            case 230: value = ROW->health; break;
            case 252: value = ROW->thermal_ns; break;
        }
        field->type = is_margin ? 5 : 3;
        field->value = value;
        field->status = (is_margin ? ROW->has_margins : value >= 0) ? OK : NOT_SUPPORTED;
#ifdef DRIVER_535
        if (field->id > 200) field->status = INVALID_ARGUMENT;
#endif
    }
    return OK;
}

CALL(GetEncoderUtilization, u32 *out, u32 *period_us) GIVE(out, 4)
CALL(GetDecoderUtilization, u32 *out, u32 *period_us) GIVE(out, 5)
CALL(GetTotalEnergyConsumption, u64 *out) GIVE(out, 987654321)

struct memory_v2 { u32 version; u64 total, reserved, free, used; };
CALL(GetMemoryInfo_v2, struct memory_v2 *out) {
    *out = (struct memory_v2){out->version, 80ull << 30, 256ull << 20, 79ull << 30, 768ull << 20};
    return OK;
}

/* Hopper is architecture 9. A sample holds its serial number, and a metric is twice its id. */
static u64 gpm_samples[32], gpm_allocated, gpm_taken;
int nvmlGpmQueryDeviceSupport(intptr_t handle, u32 *out) { out[1] = ROW->architecture >= 9; return OK; }
int nvmlGpmSampleAlloc(u64 **out) { *out = &gpm_samples[gpm_allocated++]; return OK; }
int nvmlGpmSampleGet(intptr_t handle, u64 *sample) { ALIVE; *sample = ++gpm_taken; return OK; }

struct gpm_metric { u32 id, status; double value; char *names[3]; };
struct gpm_request { u32 version, count; u64 *earlier, *later; struct gpm_metric metrics[]; };
int nvmlGpmMetricsGet(struct gpm_request *request) {
    if (!*request->earlier || *request->earlier >= *request->later) return INVALID_ARGUMENT;
    for (u32 index = 0; index < request->count; index++) request->metrics[index].value = 2 * request->metrics[index].id;
    return OK;
}

struct process { u32 pid; u64 bytes; u32 gpu_instance, compute_instance; };
CALL(GetComputeRunningProcesses_v3, u32 *count, struct process *processes) {
    u32 pid = DEVICE(INDEX)->pid, room = *count;
    *count = pid != 0;
    if (*count > room) return INSUFFICIENT_SIZE;
    if (pid) processes[0] = (struct process){pid, 5ull << 30};
    return OK;
}
