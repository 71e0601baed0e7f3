// Sums one field of the XML records on standard input, many times over.

#include <pugixml.hpp>

#include <iostream>

int main() {
    pugi::xml_document document;
    if (!document.load(std::cin)) {
        return 1;
    }
    long sum = 0;
    for (int pass = 0; pass < 900000; pass++) {
        for (pugi::xml_node record : document.child("records").children("record")) {
            sum += record.child("w_field").text().as_int();
        }
    }
    std::cout << sum << '\n';
}
