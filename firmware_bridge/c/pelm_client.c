/* SMP in COBS frames, with just enough CBOR. A job is followed by sending its request again, which also
 * carries it through a restart of the device. */
#include "pelm_client.h"

#include <string.h>

enum { HEADER_SIZE = 8, CRC_SIZE = 2, GROUP = 77, WRITE_V2 = 0x0a, WRITE_REPLY_V2 = 0x0b, WAIT_MS = 250 };
enum { COMMAND_ERROR = 1, COMMAND_ENROLL = 5, COMMAND_PREDICT = 7, COMMAND_CLASSES = 8 };
enum { COMMAND_UNDO = 11, COMMAND_FORGET = 12, COMMAND_EVENTS = 18 };
enum { UINT = 0, BYTES = 2, TEXT = 3, ARRAY = 4, MAP = 5, SIMPLE = 7 };
enum { CBOR_TRUE = 0xf5, CBOR_NULL = 0xf6, CBOR_DOUBLE = 0xfb };

/* Writing CBOR. */

static void put_head(pelm_client *client, uint8_t major, uint32_t value) {
    int size = value < 24 ? 0 : value <= 0xff ? 1 : value <= 0xffff ? 2 : 4;
    client->request[client->request_size++] = (uint8_t)((uint32_t)major << 5 | (size ? 24u + (uint32_t)size / 2 : value));
    while (size--) client->request[client->request_size++] = (uint8_t)(value >> 8 * size);
}

static void put_string(pelm_client *client, uint8_t major, const void *data, size_t size) {
    put_head(client, major, (uint32_t)size);
    memcpy(client->request + client->request_size, data, size);
    client->request_size += size;
}

static void put_text(pelm_client *client, const char *text) { put_string(client, TEXT, text, strlen(text)); }

static void put_number(pelm_client *client, const char *key, uint32_t value) {
    put_text(client, key);
    put_head(client, UINT, value);
}

static void put_optional(pelm_client *client, const char *key, const char *text) {
    if (!text) return;
    put_text(client, key);
    put_text(client, text);
}

/* Whether a request has room for these two texts, either of which may be absent. */
static bool fit(const char *first, const char *second) {
    return (first ? strlen(first) : 0) + (second ? strlen(second) : 0) < PELM_LABEL_SIZE;
}

static void put_true(pelm_client *client, const char *key) {
    put_text(client, key);
    client->request[client->request_size++] = CBOR_TRUE;
}

/* Start a request whose map has `keys` of the command's own, after those that all share. */
static void begin(pelm_client *client, uint8_t command, uint32_t keys) {
    const uint8_t header[HEADER_SIZE] = {WRITE_V2, 0, 0, 0, 0, GROUP, (uint8_t)++client->tag, command};
    uint32_t id[2];
    id[0] = client->port.random(client->port.context);
    id[1] = client->port.random(client->port.context);
    memcpy(client->request, header, HEADER_SIZE);
    client->request_size = HEADER_SIZE;
    put_head(client, MAP, keys + 4);
    put_text(client, "rid");
    put_string(client, BYTES, id, sizeof id);
    put_number(client, "tag", client->tag);
    put_number(client, "page", PELM_PAGE);
    put_number(client, "wait_ms", WAIT_MS);
}

/* Reading CBOR. A reader that has met anything wrong has no position, and every later read fails. */

typedef struct {
    const uint8_t *at, *end;
} reader;

static bool fail(reader *r) {
    r->at = NULL;
    return false;
}

static bool get_head(reader *r, uint8_t *major, uint32_t *value) {
    if (!r->at || r->at == r->end) return fail(r);
    *major = *r->at >> 5;
    *value = *r->at++ & 31u;
    if (*value < 24) return true;
    int size = *value < 28 ? 1 << (*value - 24) : 0;
    if (!size || r->end - r->at < size) return fail(r);
    for (*value = 0; size--;) *value = *value << 8 | *r->at++;
    return true;
}

static uint32_t get(reader *r, uint8_t wanted) {
    uint8_t major;
    uint32_t value;
    if (!get_head(r, &major, &value) || major != wanted) return fail(r);
    /* A string, an array or a map cannot be longer than what is left. */
    return major == UINT || value <= (uint32_t)(r->end - r->at) ? value : fail(r);
}

static void skip(reader *r) {
    uint8_t major;
    uint32_t value;
    for (uint32_t left = 1; left && get_head(r, &major, &value); left--) {
        if (major < BYTES || major == SIMPLE) continue;
        if (value > (uint32_t)(r->end - r->at)) fail(r);
        else if (major <= TEXT) r->at += value;
        else left += major == MAP ? 2 * value : value;
    }
}

static void get_text(reader *r, char *text, size_t size) {
    size_t length = get(r, TEXT), kept = length < size ? length : size - 1;
    if (r->at) {
        memcpy(text, r->at, kept);
        r->at += length;
    }
    text[kept] = 0;
}

/* A double from 0 to 1, read without one, since on some processors a double has only 32 bits. */
static float get_score(reader *r) {
    if (!r->at || r->end - r->at < 9 || r->at[0] != CBOR_DOUBLE) return fail(r);
    const uint8_t *b = r->at + 1;
    float score = (float)((uint32_t)(16 | (b[1] & 15)) << 24 | (uint32_t)b[2] << 16 | (uint32_t)b[3] << 8 | b[4]);
    for (int exponent = (b[0] & 127) << 4 | b[1] >> 4; exponent < 1023 + 28 && score > 0; exponent++) score /= 2;
    return score;
}

static bool is_simple(reader r, uint8_t value) { return r.at && r.at < r.end && *r.at == value; }

/* States and directions are told by their first letters, since on an AVR each text costs RAM. */
static pelm_state get_state(reader *r) {
    char name[2];
    get_text(r, name, sizeof name);
    return *name == 'k' ? PELM_KNOWN : *name == 'e' ? PELM_EMPTY : *name == 'd' ? PELM_DEFECTIVE : PELM_UNKNOWN;
}

static pelm_direction get_direction(reader r) {
    char name[2];
    get_text(&r, name, sizeof name);
    if (*name == 'l' || *name == 'r') return *name == 'l' ? PELM_LEFT : PELM_RIGHT;
    return *name == 'u' ? PELM_UP : *name == 'd' ? PELM_DOWN : PELM_NO_CROSSING;
}

static reader find_in(reader r, const char *key) {
    char name[12];
    for (uint32_t pairs = get(&r, MAP); pairs && r.at; pairs--) {
        get_text(&r, name, sizeof name);
        if (!strcmp(name, key)) return r;
        skip(&r);
    }
    fail(&r);
    return r;
}

static reader find(const pelm_client *client, const char *key) {
    reader body = {client->reply + HEADER_SIZE, client->reply + client->reply_size};
    return find_in(body, key);
}

static bool find_number(const pelm_client *client, const char *key, uint32_t *value) {
    reader r = find(client, key);
    *value = get(&r, UINT);
    return r.at != NULL;
}

/* Frames. */

static uint16_t crc16(const uint8_t *data, size_t size) {
    uint16_t crc = 0;
    while (size--) {
        crc ^= (uint16_t)((unsigned)*data++ << 8);
        for (int bit = 0; bit < 8; bit++) crc = (uint16_t)(crc & 0x8000 ? crc << 1 ^ 0x1021 : crc << 1);
    }
    return crc;
}

static void send_frame(const pelm_port *port, const uint8_t *data, size_t size) {
    const uint8_t zero = 0;
    port->write(port->context, &zero, 1);
    for (size_t at = 0; at <= size;) {
        size_t run = 0;
        while (run < 254 && at + run < size && data[at + run]) run++;
        const uint8_t code = (uint8_t)(run + 1);
        port->write(port->context, &code, 1);
        if (run) port->write(port->context, data + at, run);
        at += run + (run < 254);
    }
    port->write(port->context, &zero, 1);
}

/* Decode `size` bytes in place. True if they are a sound reply to the present request. */
static bool accept_frame(pelm_client *client, size_t size) {
    uint8_t *data = client->reply;
    size_t length = 0;
    uint32_t tag;
    for (size_t at = 0; at < size;) {
        size_t run = data[at++] - 1u;
        if (run > size - at) return false;
        memmove(data + length, data + at, run);
        length += run;
        at += run;
        if (run < 254 && at < size) data[length++] = 0;
    }
    if (length < HEADER_SIZE + CRC_SIZE || crc16(data, length)) return false;
    client->reply_size = length - CRC_SIZE;
    return data[0] == WRITE_REPLY_V2 && ((size_t)data[2] << 8 | data[3]) == client->reply_size - HEADER_SIZE &&
           !memcmp(data + 4, client->request + 4, 4) && find_number(client, "tag", &tag) && tag == client->tag;
}

static bool receive(pelm_client *client) {
    const pelm_port *port = &client->port;
    size_t size = 0;
    for (uint32_t start = port->now_ms(port->context); port->now_ms(port->context) - start < client->retry_ms;) {
        int byte = port->read(port->context);
        if (byte > 0 && size < sizeof client->reply) client->reply[size++] = (uint8_t)byte;
        if (byte != 0) continue;
        if (accept_frame(client, size)) return true;
        size = 0;
    }
    return false;
}

static int call(pelm_client *client) {
    const pelm_port *port = &client->port;
    uint8_t *request = client->request;
    size_t size = client->request_size;
    request[2] = (uint8_t)((size - HEADER_SIZE) >> 8);
    request[3] = (uint8_t)(size - HEADER_SIZE);
    const uint16_t crc = crc16(request, size);
    request[size++] = (uint8_t)(crc >> 8);
    request[size++] = (uint8_t)crc;
    for (uint32_t heard = port->now_ms(port->context); port->now_ms(port->context) - heard < client->timeout_ms;) {
        uint32_t done, total;
        send_frame(port, request, size);
        if (!receive(client)) continue;
        heard = port->now_ms(port->context);
        reader error = find(client, "err");
        if (error.at) {
            error = find_in(error, "rc");
            const uint32_t rc = get(&error, UINT);
            return rc > 0 && rc <= 0x7fff ? (int)rc : PELM_BAD_REPLY;
        }
        if (!find(client, "job").at) return PELM_OK;
        if (!find_number(client, "done", &done) || !find_number(client, "total", &total)) return PELM_BAD_REPLY;
        if (client->progress) client->progress(port->context, done, total);
    }
    return PELM_NO_ANSWER;
}

/* The calls. */

void pelm_init(pelm_client *client, pelm_port port) {
    memset(client, 0, sizeof *client);
    client->port = port;
    client->timeout_ms = 30000;
    client->retry_ms = 1500;
    client->tag = port.random(port.context);
}

static int enroll(pelm_client *client, const char *region, const char *label, bool background, uint32_t camera,
                  uint32_t count, uint32_t interval_ms, pelm_enrolment *result) {
    if (!fit(region, label)) return PELM_BAD_ARGUMENT;
    begin(client, COMMAND_ENROLL, background || region ? 5 : 4);
    put_optional(client, "region", region);
    if (background) put_true(client, "background");
    put_text(client, "label");
    put_text(client, label);
    put_number(client, "camera", camera);
    put_number(client, "count", count);
    put_number(client, "interval_ms", interval_ms);
    const int rc = call(client);
    if (rc) return rc;
    const bool whole = find_number(client, "added", &result->added) && find_number(client, "skipped", &result->skipped);
    return whole ? PELM_OK : PELM_BAD_REPLY;
}

int pelm_enroll_camera(pelm_client *client, const char *label, uint32_t camera, uint32_t count, uint32_t interval_ms,
                       pelm_enrolment *result) {
    return enroll(client, NULL, label, false, camera, count, interval_ms, result);
}

int pelm_enroll_background(pelm_client *client, const char *label, uint32_t camera, uint32_t count,
                           uint32_t interval_ms, pelm_enrolment *result) {
    return enroll(client, NULL, label, true, camera, count, interval_ms, result);
}

int pelm_enroll_region(pelm_client *client, const char *region, const char *label, uint32_t camera, uint32_t count,
                       uint32_t interval_ms, pelm_enrolment *result) {
    return enroll(client, region, label, false, camera, count, interval_ms, result);
}

static int call_for_removal(pelm_client *client, pelm_removal *result) {
    const int rc = call(client);
    /* The device offers a long reply in pages. That it offers one shows that the removal is done. */
    if (rc == PELM_BAD_REPLY && find(client, "size").at) {
        result->removed = result->residue = PELM_UNCOUNTED;
        return PELM_OK;
    }
    if (rc) return rc;
    reader counts = find(client, "removed");
    result->removed = 0;
    for (uint32_t left = get(&counts, MAP); left && counts.at; left--) {
        skip(&counts);
        result->removed += get(&counts, UINT);
    }
    return counts.at && find_number(client, "residue", &result->residue) ? PELM_OK : PELM_BAD_REPLY;
}

int pelm_undo(pelm_client *client, pelm_removal *result) {
    begin(client, COMMAND_UNDO, 0);
    return call_for_removal(client, result);
}

int pelm_forget(pelm_client *client, const char *label, pelm_removal *result) {
    if (!fit(label, NULL)) return PELM_BAD_ARGUMENT;
    begin(client, COMMAND_FORGET, 1);
    put_text(client, "label");
    put_text(client, label);
    return call_for_removal(client, result);
}

static bool get_event(reader map, pelm_event *event) {
    reader number = find_in(map, "number"), state = find_in(map, "state");
    reader label = find_in(map, "label"), score = find_in(map, "score");
    event->number = get(&number, UINT);
    event->state = get_state(&state);
    event->score = get_score(&score);
    reader count = find_in(map, "count");
    event->count = get(&count, UINT);
    event->direction = get_direction(find_in(map, "direction"));
    event->label[0] = 0;
    if (event->state == PELM_KNOWN) get_text(&label, event->label, sizeof event->label);
    return number.at && state.at && label.at && score.at;
}

int pelm_next_event(pelm_client *client, pelm_watch *watch, pelm_event *event) {
    uint32_t id, next;
    if (!fit(watch->region, watch->counted)) return PELM_BAD_ARGUMENT;
    begin(client, COMMAND_EVENTS, (watch->id ? 5u : 3u) + (watch->region != NULL));
    put_optional(client, "region", watch->region);
    put_optional(client, "count", watch->counted ? watch->counted : "");
    put_number(client, "camera", watch->camera);
    put_number(client, "most", 1);
    if (watch->id) {
        put_number(client, "watch", watch->id);
        put_number(client, "since", watch->since);
    }
    const int rc = call(client);
    if (rc) return rc;
    reader events = find(client, "events");
    const bool has_event = get(&events, ARRAY) > 0;
    if (!events.at || !find_number(client, "watch", &id) || !find_number(client, "next", &next)) return PELM_BAD_REPLY;
    if (has_event) {
        if (!get_event(events, event)) return PELM_BAD_REPLY;
        event->missed = id == watch->id && !watch->region ? event->number - watch->since - 1 : 0;
    }
    watch->id = id;
    watch->since = next;
    return has_event ? PELM_OK : is_simple(find(client, "ended"), CBOR_TRUE) ? PELM_WATCH_ENDED : PELM_NO_EVENT;
}

int pelm_predict_region(pelm_client *client, const char *region, uint32_t camera, pelm_prediction *result) {
    if (!fit(region, NULL)) return PELM_BAD_ARGUMENT;
    begin(client, COMMAND_PREDICT, region ? 3 : 2);
    put_optional(client, "region", region);
    put_number(client, "camera", camera);
    put_true(client, "state");
    const int rc = call(client);
    if (rc) return rc;
    reader label = find(client, "label"), best = find(client, "best"), score = find(client, "score");
    get_text(&best, result->best, sizeof result->best);
    result->score = get_score(&score);
    if (!label.at || label.at == label.end || !best.at || !score.at) return PELM_BAD_REPLY;
    reader state = find(client, "state");
    result->known = !is_simple(label, CBOR_NULL);
    result->state = result->known ? PELM_KNOWN : get_state(&state);
    return PELM_OK;
}

int pelm_predict_camera(pelm_client *client, uint32_t camera, pelm_prediction *result) {
    return pelm_predict_region(client, NULL, camera, result);
}

int pelm_count_camera(pelm_client *client, uint32_t camera, pelm_class_callback each, void *user) {
    char label[PELM_LABEL_SIZE];
    begin(client, COMMAND_PREDICT, 2);
    put_number(client, "camera", camera);
    put_true(client, "counts");
    const int rc = call(client);
    if (rc) return rc;
    reader r = find(client, "counts");
    for (uint32_t left = get(&r, MAP); left && r.at; left--) {
        get_text(&r, label, sizeof label);
        const uint32_t count = get(&r, UINT);
        if (r.at) each(user, label, count);
    }
    return r.at ? PELM_OK : PELM_BAD_REPLY;
}

int pelm_list_classes(pelm_client *client, pelm_class_callback each, void *user) {
    char label[PELM_LABEL_SIZE];
    for (uint32_t start = 0, next;; start = next) {
        begin(client, COMMAND_CLASSES, 1);
        put_number(client, "start", start);
        const int rc = call(client);
        if (rc) return rc;
        reader r = find(client, "classes");
        for (uint32_t left = get(&r, ARRAY); left && r.at; left--) {
            if (get(&r, ARRAY) != 2) fail(&r);
            get_text(&r, label, sizeof label);
            const uint32_t count = get(&r, UINT);
            if (r.at) each(user, label, count);
        }
        if (!r.at) return PELM_BAD_REPLY;
        if (!find_number(client, "next", &next)) return PELM_OK;
        if (next <= start) return PELM_BAD_REPLY;
    }
}

int pelm_last_error(pelm_client *client, char *text, size_t size) {
    if (!size) return PELM_BAD_ARGUMENT;
    text[0] = 0;
    begin(client, COMMAND_ERROR, 0);
    const int rc = call(client);
    if (rc) return rc;
    reader r = find(client, "text");
    get_text(&r, text, size);
    return r.at ? PELM_OK : PELM_BAD_REPLY;
}
