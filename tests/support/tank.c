/* A heated tank as an FMU, of the version FMI, with counters that show how it is treated.
 * fmus.py describes its variables. With SINGLE, it keeps its state in a global, as some tools do. */

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if FMI == 2
#include "fmi2Functions.h"
#define F(name) fmi2##name
#define STATE(before, after) fmi2##before##FMUstate##after
typedef fmi2Component Instance;
#else
#include "fmi3Functions.h"
#define F(name) fmi3##name
#define STATE(before, after) fmi3##before##FMUState##after
typedef fmi3Instance Instance;
#endif

enum {
    U, LOAD, T, DER_T, TAU, GAIN, RATE, ON, GEAR, MODE, SUM, STOP_AT, FAIL_AT, FAIL_WITH, CLOCK,
    STATES, INSTANCES, MADE, HOT, SMALL, LARGE, NARROW, A, V = A + 4, Y = V + 2, COUNT = Y + 2
};

typedef struct {
    double v[COUNT]; /* A saved state is this alone. */
    double rate;
    int is_initialized, logs_errors;
    void *environment;
#if FMI == 2
    const fmi2CallbackFunctions *callbacks;
#else
    fmi3LogMessageCallback log;
#endif
} Tank;

static int states, instances, made;
static Tank only;
pthread_key_t mmc_thread_data_key; /* As in OpenModelica, each instance makes one for good. */

static int fail(Tank *tank, int status, const char *why) {
    if (!tank->logs_errors) return status;
#if FMI == 2
    tank->callbacks->logger(tank->environment, "tank", status, "error", "Tank: %s", why);
#else
    char text[100] = "Tank: ";
    tank->log(tank->environment, status, "error", strcat(text, why));
#endif
    return status;
}

static Tank *make(void) {
    if (SINGLE && instances) return NULL;
    if (pthread_key_create(&mmc_thread_data_key, NULL)) return NULL;
    pthread_setspecific(mmc_thread_data_key, &only);
    if (getenv("TANK_BANNER")) puts(getenv("TANK_BANNER"));
    Tank *tank = SINGLE ? &only : calloc(1, sizeof(Tank));
    double *v = tank->v;
    v[TAU] = 2, v[GAIN] = v[MODE] = v[A] = v[A + 3] = 1;
    v[STOP_AT] = v[FAIL_AT] = 1e9, v[FAIL_WITH] = 3;
    instances++, made++;
    return tank;
}

static double *updated(Tank *tank) {
    double *v = tank->v;
    v[RATE] = tank->rate, v[HOT] = v[T] > 1;
    v[DER_T] = tank->rate * (v[GAIN] * v[U] + v[ON] + v[LOAD] - v[T]);
    v[SUM] = v[ON] + 10 * v[GEAR] + 100 * v[MODE] + v[SMALL] + v[LARGE] + v[NARROW];
    v[STATES] = states, v[INSTANCES] = instances, v[MADE] = made;
    for (int i = 0; i < 2; i++) v[Y + i] = v[A + 2 * i] * v[V] + v[A + 2 * i + 1] * v[V + 1];
    return v;
}

static int has_stopped(Tank *tank) { return tank->v[CLOCK] >= tank->v[STOP_AT]; }

static int advance(Tank *tank, double time, double size) {
    double *v = updated(tank), end = fmin(time + size, v[STOP_AT]);
    if (time != v[CLOCK]) return fail(tank, 3, "the time has jumped");
    if (end > v[FAIL_AT]) return fail(tank, (int)v[FAIL_WITH], "the solver gave up");
    v[T] -= v[DER_T] / tank->rate * expm1(-tank->rate * (end - time));
    v[CLOCK] = end;
    return has_stopped(tank) ? 2 : 0;
}

#if FMI == 2
#define VALUES(type) type values[]
#define LENGTH count
#else
#define VALUES(type) type values[], size_t length
#define LENGTH length
#endif

/* The elements of an array follow its reference. Arrays are read and written one at a time. */
#define PLACE(i) (count == 1 ? references[0] + i : references[i])
#define ACCESS(kind)                                                                            \
    F(Status) F(Get##kind)(Instance c, const unsigned references[], size_t count,               \
                           VALUES(F(kind))) {                                                   \
        for (size_t i = 0; i < LENGTH; i++) values[i] = updated(c)[PLACE(i)];                   \
        return 0;                                                                               \
    }                                                                                           \
    F(Status) F(Set##kind)(Instance c, const unsigned references[], size_t count,               \
                           VALUES(const F(kind))) {                                             \
        Tank *tank = c;                                                                         \
        if (tank->is_initialized && (references[0] == TAU || references[0] == T))               \
            return fail(tank, 3, "it is too late for that");                                    \
        for (size_t i = 0; i < LENGTH; i++) tank->v[PLACE(i)] = values[i];                      \
        return 0;                                                                               \
    }

ACCESS(Boolean)

F(Status) F(ExitInitializationMode)(Instance c) {
    Tank *tank = c;
    if (!pthread_getspecific(mmc_thread_data_key)) return fail(tank, 3, "the thread has no data");
    tank->rate = 1 / tank->v[TAU], tank->is_initialized = 1;
    return tank->v[T] < -273 ? fail(tank, 3, "nothing is that cold") : 0;
}

F(Status) F(SetDebugLogging)(Instance c, F(Boolean) is_on, size_t count, const F(String) names[]) {
    ((Tank *)c)->logs_errors = is_on && count == 1 && !strcmp(names[0], "logStatusError");
    return 0;
}

F(Status) F(Terminate)(Instance c) { return 0; }

void F(FreeInstance)(Instance c) {
    instances--;
    if (!SINGLE) free(c);
}

static int new_state(void **state, const void *values) {
    states++;
    *state = memcpy(malloc(sizeof only.v), values, sizeof only.v);
    return 0;
}

F(Status) STATE(Get, )(Instance c, void **state) { return new_state(state, ((Tank *)c)->v); }

F(Status) STATE(Set, )(Instance c, void *state) {
    memcpy(((Tank *)c)->v, state, sizeof only.v);
    return 0;
}

F(Status) STATE(Free, )(Instance c, void **state) {
    states--;
    free(*state);
    return 0;
}

F(Status) STATE(Serialized, Size)(Instance c, void *state, size_t *size) {
    *size = sizeof only.v;
    return 0;
}

F(Status) STATE(Serialize, )(Instance c, void *state, F(Byte) bytes[], size_t size) {
    memcpy(bytes, state, size);
    return 0;
}

#if FMI == 2

ACCESS(Real)
ACCESS(Integer)

fmi2Status fmi2DeSerializeFMUstate(Instance c, const char bytes[], size_t size, void **state) {
    return new_state(state, bytes);
}

Instance fmi2Instantiate(fmi2String name, fmi2Type type, fmi2String guid, fmi2String resources,
                         const fmi2CallbackFunctions *callbacks, int is_visible, int logs) {
    Tank *tank = make();
    if (tank) tank->callbacks = callbacks, tank->environment = callbacks->componentEnvironment;
    callbacks->freeMemory(callbacks->allocateMemory(1, 8));
    return tank;
}

fmi2Status fmi2SetupExperiment(Instance c, int has_tolerance, double tolerance, double start,
                               int has_stop, double stop) {
    ((Tank *)c)->v[CLOCK] = start;
    return 0;
}

fmi2Status fmi2EnterInitializationMode(Instance c) { return 0; }

fmi2Status fmi2DoStep(Instance c, double time, double size, int never_goes_back) {
    return advance(c, time, size);
}

fmi2Status fmi2GetBooleanStatus(Instance c, const fmi2StatusKind kind, int *value) {
    *value = has_stopped(c);
    return 0;
}

fmi2Status fmi2GetRealStatus(Instance c, const fmi2StatusKind kind, double *value) {
    *value = ((Tank *)c)->v[CLOCK];
    return 0;
}

#else

ACCESS(Float64)
ACCESS(Float32)
ACCESS(Int8)
ACCESS(Int32)
ACCESS(Int64)
ACCESS(UInt64)

fmi3Status fmi3DeserializeFMUState(Instance c, const fmi3Byte bytes[], size_t size, void **state) {
    return new_state(state, bytes);
}

Instance fmi3InstantiateCoSimulation(fmi3String name, fmi3String token, fmi3String resources,
                                     bool is_visible, bool logs, bool has_events, bool may_return,
                                     const unsigned required[], size_t count, void *environment,
                                     fmi3LogMessageCallback log,
                                     fmi3IntermediateUpdateCallback update) {
    Tank *tank = make();
    if (tank) tank->log = log, tank->environment = environment;
    return tank;
}

fmi3Status fmi3EnterInitializationMode(Instance c, bool has_tolerance, double tolerance,
                                       double start, bool has_stop, double stop) {
    ((Tank *)c)->v[CLOCK] = start;
    return 0;
}

fmi3Status fmi3DoStep(Instance c, double time, double size, bool never_goes_back, bool *event,
                      bool *ends, bool *is_early, double *reached) {
    int status = advance(c, time, size);
    *event = *is_early = false, *ends = has_stopped(c), *reached = ((Tank *)c)->v[CLOCK];
    return status;
}

#endif
