/* A pelm client for microcontrollers: C99, no heap, no operating system. docs/protocol.md describes the line.
 *
 * Fill in a pelm_port, call pelm_init once, and then any of the calls below. Each blocks until the device has
 * answered, sends its request again if that or the reply is lost, and acts once however often it is sent.
 */
#ifndef PELM_CLIENT_H
#define PELM_CLIENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PELM_LABEL_SIZE 256 /* The longest label, in UTF-8, with its terminating zero. */
#define PELM_PAGE 576       /* The longest reply that is asked for. It holds an answer with two such labels. */

/* A call returns 0, one of these, or one of the device's error numbers, which are above zero. */
enum {
    PELM_OK = 0,
    PELM_NO_ANSWER = -1, /* Silence for timeout_ms. An enrolment may or may not have been made. */
    PELM_BAD_REPLY = -2,
    PELM_BAD_ARGUMENT = -3,
    PELM_READ_ONLY = 6,
    PELM_BAD_INPUT = 12,
    PELM_EMPTY_STORE = 13,
    PELM_NO_CAMERA = 18,
    PELM_CAMERA_FAILED = 19
};

typedef struct {
    void (*write)(void *context, const uint8_t *data, size_t size);
    int (*read)(void *context); /* The next byte, or -1 if none has come. It may wait a few milliseconds. */
    uint32_t (*now_ms)(void *context);
    /* It must not repeat itself after a reset: the device would take a new enrolment for a retry of an old one. */
    uint32_t (*random)(void *context);
    void *context;
} pelm_port;

typedef struct {
    pelm_port port;
    uint32_t timeout_ms; /* How long silence is borne. pelm_init sets 30 s. Slow work is not silence. */
    uint32_t retry_ms;   /* How long one try waits. pelm_init sets 1.5 s, which suits 9600 baud and faster. */
    void (*progress)(void *context, uint32_t done, uint32_t total); /* Optional: called while the device works. */
    /* The rest is private. */
    uint32_t tag;
    size_t request_size, reply_size;
    uint8_t request[PELM_LABEL_SIZE + 112];
    uint8_t reply[PELM_PAGE + 8];
} pelm_client;

typedef struct {
    uint32_t added, skipped;
} pelm_enrolment;

typedef struct {
    bool known;  /* False if the picture is of nothing that was taught. */
    float score; /* From 0 to 1. */
    char best[PELM_LABEL_SIZE];
} pelm_prediction;

/* `label` lasts only for the call, which must not use the client. */
typedef void (*pelm_class_callback)(void *user, const char *label, uint32_t count);

void pelm_init(pelm_client *client, pelm_port port);

/* Teach `count` frames as `label`. When it returns 0 they will survive a power cut. */
int pelm_enroll_camera(pelm_client *client, const char *label, uint32_t camera, uint32_t count, uint32_t interval_ms,
                       pelm_enrolment *result);

/* Recognise a frame that is taken after the request arrives. */
int pelm_predict_camera(pelm_client *client, uint32_t camera, pelm_prediction *result);

/* Call `each` for every class, in the order of their labels. */
int pelm_list_classes(pelm_client *client, pelm_class_callback each, void *user);

/* The sentence for the device's last error, cut to fit `size`. */
int pelm_last_error(pelm_client *client, char *text, size_t size);

#ifdef __cplusplus
}
#endif
#endif
