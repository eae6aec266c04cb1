/* The pelm client on an Arduino. pelm_client.h has the calls. */
#ifndef PELM_H
#define PELM_H

#include <Arduino.h>

#include "pelm_client.h"

/* Talk to the device over `line`, which you have begun at its baud rate.
 *
 * Call randomSeed first, with a value that is new at each reset. Otherwise the device may take a new enrolment for a
 * repeat of one from before the reset, and learn nothing.
 */
inline void pelm_begin(pelm_client *client, Stream &line) {
    pelm_port port;
    port.write = [](void *stream, const uint8_t *data, size_t size) { static_cast<Stream *>(stream)->write(data, size); };
    port.read = [](void *stream) -> int {
        yield();
        return static_cast<Stream *>(stream)->read();
    };
    port.now_ms = [](void *) -> uint32_t { return millis(); };
    port.random = [](void *) -> uint32_t { return random(0x7fffffffL); };
    port.context = &line;
    pelm_init(client, port);
}

#endif
