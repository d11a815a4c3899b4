/* A stand-in for libnvidia-ml.so.1, with the calls that the collector makes. */
#include "control.h"

enum { OK = 0, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9, GPU_IS_LOST = 15, UNKNOWN = 999 };
typedef unsigned int u32;
typedef unsigned long long u64;

#define INDEX ((int)(handle - 1))
#define CALL(name, ...) int nvmlDevice##name(intptr_t handle, __VA_ARGS__)
#define ALIVE if (DEVICE(INDEX)->mode == LOST) return GPU_IS_LOST
#define NUMBER(name, value) CALL(name, u32 *out) { ALIVE; *out = (value); return OK; }
#define TEXT(name, ...) CALL(name, char *out, u32 size) { ALIVE; snprintf(out, size, __VA_ARGS__); return OK; }

int nvmlInitWithFlags(u32 flags) { attach("STAND_IN_NVML"); return COUNT ? OK : DRIVER_NOT_LOADED; }
const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlSystemGetDriverVersion(char *out, u32 size) { snprintf(out, size, "580.65.06"); return OK; }
int nvmlDeviceGetCount_v2(u32 *count) { *count = COUNT; return OK; }

int nvmlDeviceGetHandleByIndex_v2(u32 index, intptr_t *handle) {
    *handle = index + 1;
    return DEVICE(index)->mode == LOST ? GPU_IS_LOST : DEVICE(index)->mode == UNREADABLE ? UNKNOWN : OK;
}

struct pci { char legacy[16]; u32 domain, bus, device, id, subsystem; char bus_id[32]; };
CALL(GetPciInfo_v3, struct pci *pci) { ALIVE; pci->bus = 0x18 + 0x10 * INDEX; return OK; }
TEXT(GetName, "NVIDIA H100 80GB HBM3")
TEXT(GetUUID, "GPU-00000000-0000-0000-0000-%012d", INDEX)
TEXT(GetSerial, "16500000%d", INDEX)
TEXT(GetVbiosVersion, "96.00.74.00.01")
NUMBER(GetPowerUsage, 123456)
NUMBER(GetCurrPcieLinkGeneration, 1)
NUMBER(GetCurrPcieLinkWidth, 16)
CALL(GetPcieReplayCounter, u32 *out) { return NOT_SUPPORTED; }
CALL(GetClockInfo, u32 clock, u32 *out) { *out = 1980; return DEVICE(INDEX)->mode == ODD_FIELD ? UNKNOWN : OK; }
CALL(GetUtilizationRates, u32 *out) { out[0] = 10 + INDEX; out[1] = 3; return OK; }
CALL(GetMemoryInfo, u64 *out) { out[0] = 80ull << 30; out[1] = 79ull << 30; out[2] = 1ull << 30; return OK; }
CALL(GetTemperature, u32 sensor, u32 *out) { misbehave(DEVICE(INDEX)); *out = 40 + INDEX; return OK; }
CALL(GetTotalEccErrors, u32 uncorrected, u32 lifetime, u64 *out) { *out = uncorrected ? 0 : 7; return OK; }
CALL(GetRemappedRows, u32 *corrected, u32 *uncorrected, u32 *pending, u32 *failed) { *corrected = 2; return OK; }
CALL(GetNvLinkState, u32 link, u32 *up) { *up = link != 17; return link < 18 ? OK : NOT_SUPPORTED; }

struct field { u32 id, scope; int64_t time, latency; u32 type, status; u64 value; };
CALL(GetFieldValues, int count, struct field *fields) {
    for (struct field *field = fields; field < fields + count; field++) {
        field->type = 1;
        field->value = field->id == 91 ? 18 : DEVICE(INDEX)->health;
        field->status = field->id == 91 || field->id == 230 ? OK : NOT_SUPPORTED;
    }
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
