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
    PELM_NO_ANSWER = -1, /* Silence for timeout_ms. A change may or may not have been made. */
    PELM_BAD_REPLY = -2,
    PELM_BAD_ARGUMENT = -3,
    PELM_NO_EVENT = -4,    /* Nothing has changed; ask again. */
    PELM_WATCH_ENDED = -5, /* The camera is a video file, and all its events have been read. */
    PELM_MALFORMED = 2,
    PELM_UNKNOWN_COMMAND = 3, /* The device's pelm is too old for this call. */
    PELM_READ_ONLY = 6,
    PELM_BAD_INPUT = 12,
    PELM_EMPTY_STORE = 13,
    PELM_STORE_FAILED = 14, /* A full or read-only disk, or nothing to undo. */
    PELM_NO_CAMERA = 18,
    PELM_CAMERA_FAILED = 19,
    PELM_NEEDS_KEY = 21 /* The device is served with --key-file, and this client cannot sign a change. */
};

typedef enum { PELM_UNKNOWN, PELM_KNOWN, PELM_EMPTY, PELM_DEFECTIVE } pelm_state;
typedef enum { PELM_NO_CROSSING, PELM_LEFT, PELM_RIGHT, PELM_UP, PELM_DOWN } pelm_direction;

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
    pelm_state state;
} pelm_prediction;

#define PELM_UNCOUNTED 0xffffffffu

typedef struct {
    /* Both are PELM_UNCOUNTED if so many classes lost samples that their labels did not fit a reply. */
    uint32_t removed; /* Samples. */
    uint32_t residue; /* Of those, how many leave a trace, since their embeddings were no longer kept. */
} pelm_removal;

/* A place in a camera's events. Start with all zeros but for the fields that you want. */
typedef struct {
    uint32_t camera;
    uint32_t id, since; /* Private. */
    const char *region;  /* Only the events of this region. Use one pelm_watch for each region. */
    const char *counted; /* The label whose things an event's `count` counts. NULL counts them all. */
} pelm_watch;

typedef struct {
    pelm_state state;
    float score;
    uint32_t number; /* From 1 each time the device starts to watch. */
    uint32_t missed; /* Events before this one that the device no longer held. It holds 1,000. 0 for a region. */
    char label[PELM_LABEL_SIZE]; /* Empty unless the state is PELM_KNOWN. */
    uint32_t count; /* From a find store: the things in view, or with a counting line, those that have crossed it. */
    pelm_direction direction;
} pelm_event;

/* `label` lasts only for the call, which must not use the client. */
typedef void (*pelm_class_callback)(void *user, const char *label, uint32_t count);

void pelm_init(pelm_client *client, pelm_port port);

/* Teach `count` frames as `label`. When it returns 0 they will survive a power cut. */
int pelm_enroll_camera(pelm_client *client, const char *label, uint32_t camera, uint32_t count, uint32_t interval_ms,
                       pelm_enrolment *result);

/* The same for a class that means "nothing there", which is answered as PELM_EMPTY. */
int pelm_enroll_background(pelm_client *client, const char *label, uint32_t camera, uint32_t count,
                           uint32_t interval_ms, pelm_enrolment *result);

/* Teach one of the store's regions. Its name and the label may together have 255 bytes. */
int pelm_enroll_region(pelm_client *client, const char *region, const char *label, uint32_t camera, uint32_t count,
                       uint32_t interval_ms, pelm_enrolment *result);

/* Take back the last change. */
int pelm_undo(pelm_client *client, pelm_removal *result);

/* Remove a class with all its samples. */
int pelm_forget(pelm_client *client, const char *label, pelm_removal *result);

/* The next change of scene, or after a quarter of a second PELM_NO_EVENT. The first event is the state that holds
 * now. After any error, call it again with the same `watch`: nothing is lost or repeated. */
int pelm_next_event(pelm_client *client, pelm_watch *watch, pelm_event *event);

/* Recognise a frame that is taken after the request arrives. */
int pelm_predict_camera(pelm_client *client, uint32_t camera, pelm_prediction *result);

/* The same for one of the store's regions. */
int pelm_predict_region(pelm_client *client, const char *region, uint32_t camera, pelm_prediction *result);

/* Count the things in a new frame, from a find store. `each` is called for every class, also with a count of 0. */
int pelm_count_camera(pelm_client *client, uint32_t camera, pelm_class_callback each, void *user);

/* Call `each` for every class, in the order of their labels. */
int pelm_list_classes(pelm_client *client, pelm_class_callback each, void *user);

/* The sentence for the device's last error, cut to fit `size`. */
int pelm_last_error(pelm_client *client, char *text, size_t size);

#ifdef __cplusplus
}
#endif
#endif
