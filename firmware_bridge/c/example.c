/* The client on Linux or macOS, at 115200 baud. On a microcontroller, only the four port functions differ.
 *
 *     cc -o pelm-example example.c pelm_client.c
 *     ./pelm-example PORT enroll LABEL COUNT | predict | classes
 */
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

int main(int argc, char **argv) {
    static pelm_client client;
    const bool enroll = argc == 5 && !strcmp(argv[2], "enroll"), predict = argc == 3 && !strcmp(argv[2], "predict");
    if (!enroll && !predict && !(argc == 3 && !strcmp(argv[2], "classes"))) {
        fprintf(stderr, "usage: %s PORT enroll LABEL COUNT | predict | classes\n", argv[0]);
        return 2;
    }
    int rc, port = open_port(argv[1]);
    if (port < 0) {
        perror(argv[1]);
        return 1;
    }
    pelm_init(&client, (pelm_port){port_write, port_read, now_ms, random_word, &port});
    client.progress = show_progress;

    if (enroll) {
        pelm_enrolment result;
        rc = pelm_enroll_camera(&client, argv[3], 0, (uint32_t)strtoul(argv[4], NULL, 10), 200, &result);
        if (!rc) printf("added %lu, skipped %lu\n", (unsigned long)result.added, (unsigned long)result.skipped);
    } else if (predict) {
        pelm_prediction result;
        rc = pelm_predict_camera(&client, 0, &result);
        if (!rc) printf("%s\t%s\t%.6f\n", result.known ? "known" : "unknown", result.best, (double)result.score);
    } else {
        rc = pelm_list_classes(&client, show_class, NULL);
    }
    if (rc) {
        char text[400] = "";
        if (rc > 0) pelm_last_error(&client, text, sizeof text);
        fprintf(stderr, "error %d: %s\n", rc, text);
    }
    return rc != PELM_OK;
}
