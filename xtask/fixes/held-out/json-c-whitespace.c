// Parses the JSON on standard input, many times over.

#include <json.h>
#include <stdio.h>

int main(void) {
    static char text[1 << 20];
    if (fread(text, 1, sizeof text - 1, stdin) == 0) {
        return 1;
    }
    for (int pass = 0; pass < 2000; pass++) {
        json_object *value = json_tokener_parse(text);
        if (value == NULL) {
            return 1;
        }
        json_object_put(value);
    }
}
