/* The client on Linux or macOS, at 115200 baud. On a microcontroller, only the four port functions differ.
 *
 *     cc -o pelm-example example.c pelm_client.c
 *     ./pelm-example PORT enroll LABEL COUNT
 */
#ifndef ARDUINO /* Its tools compile every file in a library's folder. */
#define _DEFAULT_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#include "pelm_client.h"

static void port_write(void *context, const uint8_t *data, size_t size) {
    for (ssize_t sent; size && (sent = write(*(int *)context, data, size)) > 0; data += sent) size -= (size_t)sent;
}

static int port_read(void *context) {
    struct pollfd waiting = {*(int *)context, POLLIN, 0};
    uint8_t byte;
    return poll(&waiting, 1, 10) > 0 && read(waiting.fd, &byte, 1) == 1 ? byte : -1;
}

static uint32_t now_ms(void *context) {
    struct timespec now;
    (void)context;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint32_t)(now.tv_sec * 1000 + now.tv_nsec / 1000000);
}

static uint32_t random_word(void *context) {
    uint32_t word;
    (void)context;
    if (getentropy(&word, sizeof word)) abort();
    return word;
}

static void show_progress(void *context, uint32_t done, uint32_t total) {
    (void)context;
    if (total > 1) fprintf(stderr, "%lu of %lu\n", (unsigned long)done, (unsigned long)total);
}

static void show_class(void *user, const char *label, uint32_t count) {
    (void)user;
    printf("%s\t%lu\n", label, (unsigned long)count);
}

static int open_port(const char *name) {
    struct termios mode;
    const int port = open(name, O_RDWR | O_NOCTTY);
    if (port < 0 || tcgetattr(port, &mode)) return -1;
    cfmakeraw(&mode);
    cfsetspeed(&mode, B115200);
    mode.c_cflag |= CLOCAL | CREAD;
    return tcsetattr(port, TCSANOW, &mode) ? -1 : port;
}

static const char *const STATES[] = {"unknown", "known", "empty", "defective"};
static const char *const DIRECTIONS[] = {"", " left", " right", " up", " down"};

static int enroll(pelm_client *client, bool background, const char *label, const char *count, const char *region) {
    pelm_enrolment result;
    const uint32_t frames = (uint32_t)strtoul(count, NULL, 10);
    const int rc = background ? pelm_enroll_background(client, label, 0, frames, 200, &result)
                              : pelm_enroll_region(client, region, label, 0, frames, 200, &result);
    if (!rc) printf("added %lu, skipped %lu\n", (unsigned long)result.added, (unsigned long)result.skipped);
    return rc;
}

/* With no label, the last enrolment. */
static int take_back(pelm_client *client, const char *label) {
    pelm_removal result;
    const int rc = label ? pelm_forget(client, label, &result) : pelm_undo(client, &result);
    if (!rc && result.removed == PELM_UNCOUNTED) puts("removed many");
    else if (!rc) printf("removed %lu\n", (unsigned long)result.removed);
    return rc;
}

static int predict(pelm_client *client, const char *region) {
    pelm_prediction result;
    const int rc = pelm_predict_region(client, region, 0, &result);
    if (!rc) printf("%s\t%s\t%.6f\n", STATES[result.state], result.best, (double)result.score);
    return rc;
}

static int watch(pelm_client *client, const char *region) {
    pelm_watch place = {.camera = 0, .region = region};
    pelm_event event;
    int rc;
    while ((rc = pelm_next_event(client, &place, &event)) == PELM_OK || rc == PELM_NO_EVENT) {
        if (rc != PELM_OK) continue;
        printf("%s\t%s\t%.6f", STATES[event.state], event.label, (double)event.score);
        if (event.count) printf("\t%lu%s", (unsigned long)event.count, DIRECTIONS[event.direction]);
        putchar('\n');
        fflush(stdout);
    }
    return rc == PELM_WATCH_ENDED ? PELM_OK : rc;
}

static bool is_call(int argc, char **argv, const char *name, int least, int most) {
    return argc >= 3 + least && argc <= 3 + most && !strcmp(argv[2], name);
}

static int usage(const char *program) {
    fprintf(stderr, "usage: %s PORT enroll LABEL COUNT [REGION] | background LABEL COUNT | undo | forget LABEL", program);
    fprintf(stderr, " | predict [REGION] | count | watch [REGION] | classes\n");
    return 2;
}

int main(int argc, char **argv) {
    static pelm_client client;
    if (argc < 3) return usage(argv[0]);
    int rc, port = open_port(argv[1]);
    if (port < 0) {
        perror(argv[1]);
        return 1;
    }
    pelm_init(&client, (pelm_port){port_write, port_read, now_ms, random_word, &port});
    client.progress = show_progress;

    /* An optional argument that is left out is the NULL at the end of argv. */
    if (is_call(argc, argv, "enroll", 2, 3)) rc = enroll(&client, false, argv[3], argv[4], argv[5]);
    else if (is_call(argc, argv, "background", 2, 2)) rc = enroll(&client, true, argv[3], argv[4], NULL);
    else if (is_call(argc, argv, "undo", 0, 0)) rc = take_back(&client, NULL);
    else if (is_call(argc, argv, "forget", 1, 1)) rc = take_back(&client, argv[3]);
    else if (is_call(argc, argv, "predict", 0, 1)) rc = predict(&client, argv[3]);
    else if (is_call(argc, argv, "count", 0, 0)) rc = pelm_count_camera(&client, 0, show_class, NULL);
    else if (is_call(argc, argv, "watch", 0, 1)) rc = watch(&client, argv[3]);
    else if (is_call(argc, argv, "classes", 0, 0)) rc = pelm_list_classes(&client, show_class, NULL);
    else return usage(argv[0]);

    if (rc) {
        char text[400] = "";
        if (rc > 0) pelm_last_error(&client, text, sizeof text);
        fprintf(stderr, "error %d: %s\n", rc, text);
    }
    return rc != PELM_OK;
}
#endif
