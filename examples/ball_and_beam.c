/* A ball on a beam that a servo tilts, as a simulator that stalwart trains on over TCP.
 *
 *     cc -std=c99 -O2 -pthread examples/ball_and_beam.c -o ball_and_beam -lm
 *     ./ball_and_beam [--port 5000] [--host 127.0.0.1] [--step-ms 0] [--one]
 *     stalwart train sac tcp://127.0.0.1:5000 --steps 20k
 *
 * Each connection has a plant of its own, or with --one, they are served one at a time.
 * --step-ms makes a step take that long, as a larger model would. --port 0 takes any free port.
 * To serve your own plant, rewrite the first half of this file.
 */
#define _POSIX_C_SOURCE 200809L

#include <arpa/inet.h>
#include <math.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

/* The plant. The ball is to rest at a setpoint, on a beam with a stop at each end. */

#define HALF_BEAM 0.5  /* m */
#define MOST_ANGLE 0.2 /* rad */
#define SERVO_LAG 0.1  /* s */
#define PERIOD 0.1     /* s between actions */
#define SUBSTEPS 10
#define EPISODE_STEPS 100

static const char SPACES[] =
    "{\"observation_space\": {\"low\": [-0.5, null, -0.2, -0.3], \"high\": [0.5, null, 0.2, 0.3]},"
    " \"observation_names\": [\"position\", \"velocity\", \"angle\", \"setpoint\"],"
    " \"action_space\": {\"low\": [-0.2], \"high\": [0.2]}, \"action_names\": [\"tilt\"]}";

typedef struct {
    double position, velocity, angle, setpoint;
    int steps;
} Plant;

static double clamp(double x, double bound) { return fmax(-bound, fmin(x, bound)); }

/* Uniform within the bound, by SplitMix64. All luck follows from the seed, so runs resume exactly. */
static double draw(uint64_t *state, double bound) {
    uint64_t z = *state += 0x9e3779b97f4a7c15u;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9u;
    z = (z ^ z >> 27) * 0x94d049bb133111ebu;
    return bound * (ldexp((double)((z ^ z >> 31) >> 11), -52) - 1);
}

static void reset(Plant *plant, uint64_t seed) {
    *plant = (Plant){0};
    plant->position = draw(&seed, 0.4);
    plant->setpoint = draw(&seed, 0.3);
}

/* Returns the reward. */
static double step(Plant *plant, double tilt) {
    const double dt = PERIOD / SUBSTEPS;
    tilt = clamp(tilt, MOST_ANGLE);
    for (int i = 0; i < SUBSTEPS; i++) {
        plant->angle += dt * (tilt - plant->angle) / SERVO_LAG;
        plant->velocity += dt * 5.0 / 7.0 * 9.81 * sin(plant->angle); /* A solid ball rolls. */
        plant->position += dt * plant->velocity;
        if (fabs(plant->position) > HALF_BEAM) {
            plant->position = clamp(plant->position, HALF_BEAM);
            plant->velocity = 0;
        }
    }
    plant->steps++;
    return -fabs(plant->position - plant->setpoint) - 0.5 * tilt * tilt;
}

/* 17 digits give a double back exactly. */
static void write_observation(FILE *out, const Plant *plant) {
    fprintf(out, "\"observation\": [%.17g, %.17g, %.17g, %.17g]", plant->position, plant->velocity,
            plant->angle, plant->setpoint);
}

/* The protocol. stalwart's requests are so plain that they need no JSON library. */

static long step_ms;

/* The first number after a key, or 0. */
static double number_after(const char *request, const char *key) {
    const char *at = strstr(request, key);
    return at ? strtod(at + strlen(key) + strspn(at + strlen(key), ": ["), NULL) : 0;
}

static void answer(FILE *out, Plant *plant, const char *request) {
    if (strstr(request, "\"spaces\"")) {
        fputs(SPACES, out);
    } else if (strstr(request, "\"reset\"")) {
        reset(plant, (uint64_t)fmax(0, fmin(number_after(request, "\"seed\""), INT32_MAX)));
        fputs("{", out);
        write_observation(out, plant);
        fputs("}", out);
    } else if (strstr(request, "\"step\"")) {
        double reward = step(plant, number_after(request, "\"action\""));
        if (step_ms > 0) nanosleep(&(struct timespec){step_ms / 1000, step_ms % 1000 * 1000000}, NULL);
        fputs("{", out);
        write_observation(out, plant);
        fprintf(out, ", \"reward\": %.17g, \"terminated\": false, \"truncated\": %s", reward,
                plant->steps >= EPISODE_STEPS ? "true" : "false");
        fprintf(out, ", \"info\": {\"error\": %.17g}}", fabs(plant->position - plant->setpoint));
    } else {
        fputs("{\"error\": \"unknown op\"}", out);
    }
    fputs("\n", out);
}

static void *serve(void *argument) {
    int connection = (int)(intptr_t)argument, on = 1;
    setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    FILE *in = fdopen(connection, "r"), *out = fdopen(dup(connection), "w");
    Plant plant = {0};
    char request[256];
    while (in && out && fgets(request, sizeof request, in)) {
        answer(out, &plant, request);
        if (fflush(out)) break;
    }
    if (in) fclose(in);
    if (out) fclose(out);
    return NULL;
}

static int listen_at(const char *host, int port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on); /* So that it can restart. */
    if (inet_pton(AF_INET, host, &address.sin_addr) != 1 || port < 0 || port > UINT16_MAX) {
        fprintf(stderr, "%s:%d is not an IPv4 address and a port.\n", host, port);
        exit(2);
    }
    if (bind(listener, (struct sockaddr *)&address, size) || listen(listener, SOMAXCONN) ||
        getsockname(listener, (struct sockaddr *)&address, &size)) {
        perror("Cannot listen");
        exit(1);
    }
    printf("tcp://%s:%d\n", host, ntohs(address.sin_port));
    fflush(stdout);
    return listener;
}

int main(int argc, char **argv) {
    const char *host = "127.0.0.1";
    int port = 5000, one_at_a_time = 0;
    for (int i = 1; i < argc; i++) {
        int has_value = i + 1 < argc;
        if (!strcmp(argv[i], "--one")) one_at_a_time = 1;
        else if (has_value && !strcmp(argv[i], "--host")) host = argv[++i];
        else if (has_value && !strcmp(argv[i], "--port")) port = atoi(argv[++i]);
        else if (has_value && !strcmp(argv[i], "--step-ms")) step_ms = atol(argv[++i]);
        else {
            fprintf(stderr, "usage: %s [--port N] [--host IPV4] [--step-ms N] [--one]\n", argv[0]);
            return 2;
        }
    }
    signal(SIGPIPE, SIG_IGN); /* A client that leaves must not end the simulator. */
    int listener = listen_at(host, port);
    for (;;) {
        pthread_t thread;
        int connection = accept(listener, NULL, NULL);
        if (connection < 0) continue;
        if (one_at_a_time) serve((void *)(intptr_t)connection);
        else if (pthread_create(&thread, NULL, serve, (void *)(intptr_t)connection)) close(connection);
        else pthread_detach(thread);
    }
}
