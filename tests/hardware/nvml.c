/* A stand-in for libnvidia-ml.so.1 with four devices, steered by files in STATE:
   `hang` blocks every reading, `lost.N` fails device N, and `pids.N` lists its processes. */

#include <stdio.h>
#include <unistd.h>

enum { OK = 0, TOO_SMALL = 7, GPU_IS_LOST = 15, DEVICES = 4 };

struct memory { unsigned long long total, free, used; };
struct process { unsigned pid; unsigned long long memory; unsigned instances[2]; };

static int devices[DEVICES] = {0, 1, 2, 3};

static const char *state(const char *name, int device) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s.%d", STATE, name, device);
    return path;
}

int nvmlInitWithFlags(unsigned flags) { return OK; }

const char *nvmlErrorString(int error) { return "GPU is lost"; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    while (access(STATE "/hang", F_OK) == 0) {
        fclose(fopen(STATE "/hanging", "w"));
        usleep(20000);
    }
    *count = DEVICES;
    return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, int **device) {
    *device = &devices[index];
    return access(state("lost", index), F_OK) == 0 ? GPU_IS_LOST : OK;
}

int nvmlDeviceGetName(int *device, char *name, unsigned size) {
    snprintf(name, size, *device < 3 ? "NVIDIA A100-SXM4-80GB" : "Tesla T4");
    return OK;
}

int nvmlDeviceGetUUID(int *device, char *uuid, unsigned size) {
    snprintf(uuid, size, "GPU-%dabcdef0-1111-2222-3333-444455556666", *device);
    return OK;
}

/* As on many real boards, the device files are not in the order of the bus. */
int nvmlDeviceGetMinorNumber(int *device, unsigned *minor) {
    *minor = DEVICES - 1 - *device;
    return OK;
}

int nvmlDeviceGetMemoryInfo(int *device, struct memory *memory) {
    memory->total = (*device < 3 ? 80ULL : 16ULL) << 30;
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(int *device, unsigned *count, struct process *found) {
    unsigned room = *count, pid;
    FILE *file = fopen(state("pids", *device), "r");
    for (*count = 0; file && fscanf(file, "%u", &pid) == 1; ++*count)
        if (*count < room)
            found[*count].pid = pid;
    if (file)
        fclose(file);
    return *count > room ? TOO_SMALL : OK;
}
