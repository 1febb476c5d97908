// The peer: a ZeroMQ client, broker and two workers, each a process, over loopback TCP.
//
// Usage: zeromq_peer TASKS_A_MESSAGE TASKS_IN_FLIGHT PAYLOAD_BYTES SECONDS
//
// A task is an id and its payload, and a reply is the ids. It prints the tasks a second.

#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <zmq.h>

#define WORKERS 2
#define WARMUP_SECONDS 1
// Every process ends this long after the run should have, whatever has become of the others.
#define SPARE_SECONDS 30

typedef uint64_t task_id;

struct addresses {
    char front[64];
    char back[64];
};

static size_t tasks_a_message;
static size_t task_bytes;
static unsigned lifetime;

static void check(int is_good, const char *what) {
    if (!is_good) {
        fprintf(stderr, "cannot %s: %s\n", what, zmq_strerror(zmq_errno()));
        exit(1);
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

// With one client, the broker needs no ROUTER, and is faster without.
static void *dealer(void *context) {
    void *socket = zmq_socket(context, ZMQ_DEALER);
    int unlimited = 0;
    zmq_setsockopt(socket, ZMQ_SNDHWM, &unlimited, sizeof unlimited);
    zmq_setsockopt(socket, ZMQ_RCVHWM, &unlimited, sizeof unlimited);
    return socket;
}

static void *listen_on_loopback(void *context, char *address, size_t size) {
    void *socket = dealer(context);
    check(zmq_bind(socket, "tcp://127.0.0.1:*") == 0, "bind");
    zmq_getsockopt(socket, ZMQ_LAST_ENDPOINT, address, &size);
    return socket;
}

static void *connect_to(const char *address) {
    void *socket = dealer(zmq_ctx_new());
    check(zmq_connect(socket, address) == 0, "connect");
    return socket;
}

static void run_broker(int to_parent) {
    void *context = zmq_ctx_new();
    struct addresses bound = {0};
    void *front = listen_on_loopback(context, bound.front, sizeof bound.front);
    void *back = listen_on_loopback(context, bound.back, sizeof bound.back);
    check(write(to_parent, &bound, sizeof bound) == sizeof bound, "pass the addresses on");
    zmq_proxy(front, back, NULL);
}

static void run_worker(const char *address) {
    void *socket = connect_to(address);
    task_id *ids = calloc(tasks_a_message, sizeof *ids);
    zmq_msg_t message;
    zmq_msg_init(&message);
    while (zmq_msg_recv(&message, socket, 0) >= 0) {
        const char *tasks = zmq_msg_data(&message);
        for (size_t index = 0; index < tasks_a_message; index++) {
            memcpy(&ids[index], tasks + index * task_bytes, sizeof *ids);
        }
        zmq_send(socket, ids, tasks_a_message * sizeof *ids, 0);
    }
}

static void submit(void *socket, char *tasks) {
    static task_id next;
    for (size_t index = 0; index < tasks_a_message; index++, next++) {
        memcpy(tasks + index * task_bytes, &next, sizeof next);
    }
    check(zmq_send(socket, tasks, tasks_a_message * task_bytes, 0) >= 0, "send");
}

// Sends a message for each reply, for so long. Returns the tasks a second.
static double keep_going(void *socket, char *tasks, double seconds) {
    zmq_msg_t reply;
    zmq_msg_init(&reply);
    double began = now();
    size_t done = 0;
    while (now() - began < seconds) {
        // A reading of the clock for each reply would slow the peer down.
        for (int replies = 0; replies < 16; replies++) {
            check(zmq_msg_recv(&reply, socket, 0) >= 0, "receive");
            done += zmq_msg_size(&reply) / sizeof(task_id);
            submit(socket, tasks);
        }
    }
    return (double)done / (now() - began);
}

static pid_t start_process(void) {
    pid_t child = fork();
    check(child >= 0, "start a process");
    alarm(lifetime);
    return child;
}

int main(int count, char **arguments) {
    if (count != 5) {
        fputs("usage: zeromq_peer TASKS_A_MESSAGE TASKS_IN_FLIGHT PAYLOAD_BYTES SECONDS\n", stderr);
        return 2;
    }
    tasks_a_message = strtoul(arguments[1], NULL, 10);
    size_t in_flight = strtoul(arguments[2], NULL, 10);
    task_bytes = sizeof(task_id) + strtoul(arguments[3], NULL, 10);
    double seconds = strtod(arguments[4], NULL);
    lifetime = WARMUP_SECONDS + (unsigned)seconds + SPARE_SECONDS;

    int ends[2];
    pid_t children[1 + WORKERS];
    check(pipe(ends) == 0, "make a pipe");
    if ((children[0] = start_process()) == 0) {
        run_broker(ends[1]);
        return 1;
    }
    struct addresses bound;
    check(read(ends[0], &bound, sizeof bound) == sizeof bound, "learn the addresses");
    for (int index = 1; index <= WORKERS; index++) {
        if ((children[index] = start_process()) == 0) {
            run_worker(bound.back);
            return 1;
        }
    }

    void *socket = connect_to(bound.front);
    char *tasks = calloc(tasks_a_message, task_bytes);
    for (size_t sent = 0; sent < in_flight; sent += tasks_a_message) {
        submit(socket, tasks);
    }
    keep_going(socket, tasks, WARMUP_SECONDS);
    printf("%.0f\n", keep_going(socket, tasks, seconds));
    for (int index = 0; index <= WORKERS; index++) {
        kill(children[index], SIGKILL);
        waitpid(children[index], NULL, 0);
    }
    free(tasks);
    return 0;
}
